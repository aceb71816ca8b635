{% from 'map.jinja' import site with context %}
users:
{%- for team in site.teams %}{% set outer = loop %}
  {%- for n in range(6) %}
  {{ team }}{{ n }}:
    uid: {{ 2000 + outer.index * 100 + n }}
    shell: {{ site.shell }}
    groups: {{ ([team] + (['sudo'] if n < 2 else []))|json }}
    ssh_keys:
      - ssh-ed25519 {{ (team ~ n ~ site.dc)|sha256 }} {{ team }}{{ n }}@example.test
  {%- endfor %}
{%- endfor %}
