test.echo:
  salt.function: [tgt: {{ pillar.who }}, arg: [orchestrated]]
