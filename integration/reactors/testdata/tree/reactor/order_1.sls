{% for id in ['m', 'z', 'b'] %}
{{ id }}:
  local.test.echo:
    - tgt: web1
    - arg: [first file {{ id }}]
{% endfor %}
late:
  local.test.echo: [tgt: web1, arg: [last], order: last]
