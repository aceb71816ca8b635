glob_2:
  local.test.echo: [tgt: web1, arg: [glob 2]]
