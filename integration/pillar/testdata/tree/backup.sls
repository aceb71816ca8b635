backup:
  hour: {{ (grains.id|md5)[:4]|int(base=16) % 24 }}
  paths: [/etc, /home, /srv, /var/lib/app]
common:
  service: {backed_up: true}
