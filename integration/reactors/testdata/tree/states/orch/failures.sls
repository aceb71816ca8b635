fails:
  salt.state: [tgt: 'web*', sls: half]
held back:
  salt.state: [tgt: 'web*', sls: quiet, require: [salt: fails]]
allowed:
  salt.state: [tgt: 'web*', sls: half, allow_fail: 1]
excused:
  salt.state: [tgt: 'web*', sls: half, fail_minions: web2]
no sls:
  salt.state: [tgt: web1, sls: absent]
nothing:
  salt.state: [tgt: web1]
nobody:
  salt.state: [tgt: 'none*', sls: quiet]
nobody expected:
  salt.state: [tgt: 'none*', sls: quiet, expect_minions: False]
test.false:
  salt.function: [tgt: web1]
exit status:
  salt.function: [name: cmd.run, tgt: web1, arg: [exit 3]]
no target:
  salt.function: [name: test.ping, tgt: 'none*']
text for a list:
  salt.function: [name: test.echo, tgt: web1, arg: hello]
never/comes:
  salt.wait_for_event: [id_list: [web1], timeout: 1]
