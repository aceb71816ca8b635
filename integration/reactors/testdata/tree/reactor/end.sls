end:
  local.test.echo: [tgt: web1, arg: [end]]
