{% from "react/map.jinja" import greeting %}
served:
  local.test.echo: [tgt: web1, arg: [{{ greeting }}]]
