{{ opts.root_dir }}/note:
  note.written:
    - text: "{{ salt['ports.of']('web') }}"
wheel:
  salt.wheel:
    - name: dice.roll
    - require: [{note: {{ opts.root_dir }}/note}]
