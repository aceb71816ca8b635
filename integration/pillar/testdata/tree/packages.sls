{% from 'map.jinja' import site with context %}
packages:
{%- for name in 'ssl xml2 yaml curl pq ffi z bz2 readline sqlite3 event pcre'.split()|sort %}
  lib{{ name }}{{ site.suffix }}: {version: '{{ '%d.%d'|format(loop.index, name|length) }}', hold: {{ loop.index is divisibleby 4 }}}
{%- endfor %}
