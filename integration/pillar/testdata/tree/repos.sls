repos:
{%- for name in ['main', 'security', 'backports'] %}
  {{ name }}: deb https://mirror.example.test/debian {{ grains.oscodename }} {{ name }}
{%- endfor %}
