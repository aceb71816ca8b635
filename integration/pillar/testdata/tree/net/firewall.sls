{% from 'map.jinja' import site, address with context %}
firewall:
  rules:
  {%- for port in [22, 80, 443, 5432, 6379, 9100, 9113, 9187] %}
    {%- for zone in range(1, 5) %}
    - {port: {{ port }}, proto: tcp, source: {{ address(zone * 16) }}/28, comment: zone {{ zone }} of {{ site.dc }}}
    {%- endfor %}
  {%- endfor %}
