base:
  '*':
    - common
    - users
    - packages
    - net.firewall
    - net.hosts
    - monitoring
    - backup
  'G@roles:web or G@roles:db':
    - apps
  'os_family:Debian':
    - match: grain
    - repos
