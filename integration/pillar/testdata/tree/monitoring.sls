monitoring:
  checks:
  {%- for check, limit in {'load': grains.num_cpus * 2, 'memory': grains.mem_total * 9 // 10, 'disk': 85, 'swap': 20, 'procs': 400}|dictsort %}
    {{ check }}:
      warn: {{ (limit * 0.8)|round|int }}
      critical: {{ limit }}
      labels: {host: {{ grains.id }}, roles: {{ grains.roles|tojson }}}
  {%- endfor %}
