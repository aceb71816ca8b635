glob_1:
  local.test.echo: [tgt: web1, arg: [glob 1]]
