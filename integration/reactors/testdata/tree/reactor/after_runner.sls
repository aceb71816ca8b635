{% if data.fun == 'runner.test.arg' %}
never_after_a_reaction:
  local.test.echo: [tgt: web1, arg: [looped]]
{% endif %}
