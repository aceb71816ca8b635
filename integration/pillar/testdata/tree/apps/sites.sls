{% from 'map.jinja' import site, address with context %}
apps:
  sites:
  {%- for n in range(30) %}
    shop{{ n }}.example.test:
      user: {{ site.web_user }}
      listen: [{{ address(1) }}:443]
      log: {{ site.service.log_dir|path_join('shop%d.log' % n) }}
      upstreams:
      {%- for i in range(3) %}
        - {server: '{{ address(100 + i) }}:{{ 8000 + n }}', weight: {{ loop.revindex }}}
      {%- endfor %}
      secret: {{ (grains.id ~ n)|sha1|yaml_dquote }}
  {%- endfor %}
