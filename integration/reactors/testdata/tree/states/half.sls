half:
  test.{{ 'fail' if grains.id == 'web2' else 'succeed' }}_without_changes
