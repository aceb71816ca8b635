{% from 'map.jinja' import site with context %}
common:
  hostname: {{ grains.id.split('.')[0] }}
  datacenter: {{ site.dc|upper }}
  ntp: {{ site.ntp|json }}
  service: {{ site.service|yaml }}
  motd: |
    {{ grains.id }} runs {{ grains.os_family }} as {{ grains.roles|join(' and ') }}.
