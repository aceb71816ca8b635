{% set root = opts.root_dir %}
first: acme.present
{{ root }}/go:
  file.managed: [{contents: go}]
second:
  acme.present: [{watch: [{file: {{ root }}/go}]}]
third:
  acme.present: [{onlyif: 'false'}]
{{ root }}/copy: acme.copied
after:
  test.succeed_with_changes: [{onchanges: [{acme: {{ root }}/copy}]}]
{{ root }}/page:
  file.managed: [{source: 'salt://page.py'}, {template: py}, {context: {who: py}}]
{{ root }}/fifo:
  file.mknod: [{ntype: p}]
