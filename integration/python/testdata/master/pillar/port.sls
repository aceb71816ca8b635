{% set table = {} %}{% do salt['ports.fill'](table) %}
port: {{ salt.ports.of(grains.role) }}
filled: "{{ table.filled }}"
each: {{ salt['ports.each']() | list | tojson }}
shouted: {{ grains.role | shout(marks=2) }}
digest: {{ salt['hashutil.md5_digest']('x') }} {{ salt['hashutil.base64_b64encode']('x') }}
secret: {{ salt['sdb.get']('sdb://cellar/wine') }}
doomed: 1
