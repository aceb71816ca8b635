owner: ops
release: {name: old, channel: stable}
