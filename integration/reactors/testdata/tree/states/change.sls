change {{ pillar.get('version', 'none') }}:
  test.succeed_with_changes
