{% from 'map.jinja' import site, address with context %}
hosts:
{%- for n in range(1, 41) %}
  {{ 'node{:03d}.{}.example.test'.format(n, site.dc) }}: {{ address(n) }}
{%- endfor %}
