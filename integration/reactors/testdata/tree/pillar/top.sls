base:
  'boss*': [boss]
