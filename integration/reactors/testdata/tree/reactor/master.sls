new_runner:
  runner.test.arg:
    - args:
      - style: new
old_runner:
  runner.test.arg:
    - style: old
listed_runner:
  runner.test.arg:
    - arg: [1]
    - kwarg: {style: listed}
new_wheel:
  wheel.key.list:
    - args:
      - match: rejected
old_wheel:
  wheel.key.list:
    - match: denied
orchestration:
  runner.state.orchestrate:
    - mods: orch.reacted
    - pillar: {who: {{ data.who }}}
