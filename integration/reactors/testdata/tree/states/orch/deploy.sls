last:
  salt.state:
    - tgt: web1
    - highstate: True
    - require: [{salt: rollout}]
rollout:
  salt.state:
    - tgt: 'web*'
    - sls: [change, quiet]
    - pillar: {version: {{ pillar.release.name }}-{{ pillar.release.channel }}-{{ pillar.owner }}}
test.arg:
  salt.function:
    - tgt: web1
    - arg: [one, two=2]
    - kwarg: {three: [3]}
    - onchanges: [{salt: rollout}]
never:
  salt.function:
    - name: test.ping
    - tgt: '*'
    - onfail: [{salt: rollout}]
here:
  cmd.run:
    - name: echo {{ grains.id }} {{ opts.test }}
    - unless: 'false'
on the master:
  salt.runner:
    - name: test.arg
    - arg: [1]
    - colour: red
keys:
  salt.wheel:
    - name: key.list
    - match: accepted
