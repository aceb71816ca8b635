states:
  salt.state: [tgt: 'web*', sls: change, batch: 1]
functions:
  salt.function: [name: test.echo, tgt: 'web*', arg: [hello], batch: 50%]
