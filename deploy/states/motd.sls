motd:
  file.managed:
    - name: {{ opts.cachedir }}/motd
    - contents: {{ pillar.greeting }}
