base:
  '*': [quiet]
