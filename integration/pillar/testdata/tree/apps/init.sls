include:
  - .sites
apps:
  workers: {{ [grains.num_cpus * 2, 16]|min }}
