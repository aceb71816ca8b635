a_new:
  local.test.arg:
    - tgt: {{ data['who'] }}
    - args:
      - tag: {{ tag }}
      - number: {{ data.number + 1 }}
      - nested: {{ data.nested | json }}
b_old:
  local.test.arg:
    - tgt: 'id:web*'
    - tgt_type: grain
    - arg: [one, 2, three=3]
    - kwarg: {four: [4]}
c_alias:
  cmd.test.echo:
    - tgt: [web1, web2]
    - tgt_type: list
    - arg: [{{ salt['config.get']('timeout') }}-{{ opts.id }}-{{ grains.kernel }}]
d_long:
  local:
    - test.arg
    - tgt: web2
    - args: {as: dict}
    - arg: [ignored]
e_bare:
  local.test.arg:
    - tgt: web1
    - stray: ignored
