states:
  salt.state: [tgt: 'web1,gone', tgt_type: list, sls: quiet]
not expected:
  salt.state: [tgt: 'web1,gone', tgt_type: list, sls: quiet, expect_minions: False]
functions:
  salt.function: [name: test.ping, tgt: 'web1,gone', tgt_type: list]
expected:
  salt.function: [name: test.ping, tgt: 'web1,gone', tgt_type: list, expect_minions: True]
