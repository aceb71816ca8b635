m:
  local.test.echo: [tgt: web1, arg: [second file m]]
y:
  local.test.echo: [tgt: web1, arg: [first], order: 1]
a:
  local.test.arg: [tgt: web1, arg: [second file a]]
