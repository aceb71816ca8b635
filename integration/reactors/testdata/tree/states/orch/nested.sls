inner:
  salt.runner: [name: state.orchestrate, mods: orch.reacted, pillar: {who: web2}]
