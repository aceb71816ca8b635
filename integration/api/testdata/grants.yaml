# The users of requests.yaml. Each logs in with the shared secret.
admin: ['.*', '@runner', '@wheel', '@jobs']
pinger: [test.ping]
tester: ['test.*']
web: [{'web*': ['test.*', cmd.run]}]
halves: [{web1: [test.ping]}, {db1: [test.ping]}]
bygrain: [{'G@role:db': [test.ping]}]
compound: [{'web* and not web2': [test.ping]}]
listed: [{'L@web1,db1': [test.ping]}]
grouped: [{'N@front': [test.ping]}]
picky:
  - '*':
      - test.echo: {args: ['hel+o$']}
      - test.arg: {args: [null, 'b.*'], kwargs: {mode: 'r$', any: null}}
      - test.kwarg: [{kwargs: {a: '1'}}, {kwargs: {b: '2'}}]
jobs: ['@jobs', test.ping]
runner: ['@runner']
plural: ['@runners', '@wheels']
onerunner: [{'@runner': [test.arg]}]
bymodule: [{'@test': [arg]}]
runnerargs: [{'@runner': [{test.arg: {args: ['^ok$'], kwargs: {env: dev}}}]}]
keys: ['@key']
lister: [{'@wheel': [key.list_all]}]
accepter: [{'@wheel': [{key.accept: {kwargs: {match: 'web\d+$'}}}]}]
'team.*': ['.*']
empty: []
barred: ['.*', '@runner']
'*': [test.echo]
