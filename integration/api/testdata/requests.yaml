# Requests for Natron and for Salt's salt-api. salt.json holds what Salt answered.
#
#   as       the user whose token goes in X-Auth-Token
#   send     the method and the path; POST / if it is left out
#   body     sent as JSON, unless it is text; PASSWORD stands for the right one
#   type     the Content-Type; accept is the Accept header
#   status   Natron's status, where it differs from Salt's. Then only the status is compared.
#   differs  the case in docs/reference/differences.md that explains it
#   shape    compare only the status and the reply's keys, since the values tell of the host
#
# The minions web1, web2 and db1 answer with the function and the arguments that they were sent.

# Logins
login: {send: POST /login, body: {username: admin, password: PASSWORD, eauth: sharedsecret}, shape: true}
login by form: {send: POST /login, type: application/x-www-form-urlencoded, body: 'username=admin&password=PASSWORD&eauth=sharedsecret', shape: true}
login as a list: {send: POST /login, body: [{username: anyone, password: PASSWORD, eauth: sharedsecret}], shape: true}
wrong password: {send: POST /login, body: {username: admin, password: wrong, eauth: sharedsecret}}
other login: {send: POST /login, body: {username: admin, password: PASSWORD, eauth: pam}}
no eauth: {send: POST /login, body: {username: admin, password: PASSWORD}}
login page: {send: GET /login}
no token: {body: {client: local, tgt: web1, fun: test.ping}}
credentials in place of a token: {body: {client: local, tgt: web1, fun: test.ping, username: admin, password: PASSWORD, eauth: sharedsecret}}
run: {send: POST /run, body: [{client: local, tgt: web1, fun: test.echo, arg: [a], username: admin, password: PASSWORD, eauth: sharedsecret}]}
run a runner: {send: POST /run, body: [{client: runner, fun: test.arg, a: 1, username: admin, password: PASSWORD, eauth: sharedsecret}]}
run with a wrong password: {send: POST /run, body: [{client: local, tgt: web1, fun: test.ping, username: admin, password: wrong, eauth: sharedsecret}]}
run with a wrong token: {send: POST /run, body: [{client: local, tgt: web1, fun: test.ping, token: abcdef}]}
run with nothing: {send: POST /run, body: [{client: local, tgt: web1, fun: test.ping}]}
run without a grant: {send: POST /run, body: [{client: local, tgt: web1, fun: cmd.run, username: pinger, password: PASSWORD, eauth: sharedsecret}]}
token: {send: POST /token, body: {username: admin, password: PASSWORD, eauth: sharedsecret}}
token without the runner: {send: POST /token, body: {username: pinger, password: PASSWORD, eauth: sharedsecret}}
token without a password: {send: POST /token, body: {username: admin, eauth: sharedsecret}}

# Bodies and replies
list of commands: {as: admin, body: [{client: local, tgt: web1, fun: test.ping}, {client: local, tgt: db1, fun: test.echo, arg: x}]}
empty list: {as: admin, body: []}
arguments stay as sent: {as: admin, body: {client: local, tgt: web1, fun: test.arg, arg: ['1', 2, 'a=3', {b: 4}, null], kwarg: {c: [5]}}}
form: {as: admin, type: application/x-www-form-urlencoded, body: 'client=local&tgt=web1&fun=test.arg&arg=1&arg=two&arg=a%3D3&kwarg=%7B%22b%22%3A+4%7D&ret='}
yaml: {as: admin, type: application/x-yaml, body: "- client: local\n  tgt: web1\n  fun: test.arg\n  arg: [1, é]\n"}
json as text: {as: admin, type: 'text/plain;charset=UTF-8', body: '{"client": "local", "tgt": "web1", "fun": "test.ping"}'}
yaml reply: {as: admin, accept: application/x-yaml, body: {client: local, tgt: web1, fun: test.arg, arg: [1, a]}}
xml reply: {as: admin, accept: application/xml, body: {client: local, tgt: web1, fun: test.ping}}
broken json: {as: admin, type: application/json, body: '{"client":'}
plain text: {as: admin, type: text/plain, body: hello}
xml body: {as: admin, type: application/xml, body: <a/>, status: 415, differs: A request that cannot be read}
no function: {as: admin, body: {client: local, tgt: web1}, status: 400, differs: A request that cannot be read}
no client: {as: admin, body: {tgt: web1, fun: test.ping}}
unknown client: {as: admin, body: {client: wheels, fun: key.list_all}}
disabled client: {as: admin, body: {client: ssh, tgt: web1, fun: test.ping}}
unknown path: {as: admin, send: GET /nothing/here}
wrong method: {as: admin, send: GET /token/, status: 405, differs: A request that cannot be read}

# Clients
glob: {as: admin, body: {client: local, tgt: '*', fun: test.ping}}
list as text: {as: admin, body: {client: local, tgt: 'web1,db1', tgt_type: list, fun: test.ping}}
list with no key: {as: admin, body: {client: local, tgt: [web1, nokey], tgt_type: list, fun: test.ping, timeout: 1, gather_job_timeout: 1}}
grain: {as: admin, body: {client: local, tgt: 'role:web', tgt_type: grain, fun: test.ping}}
nodegroup: {as: admin, body: {client: local, tgt: front, tgt_type: nodegroup, fun: test.ping}}
no match: {as: admin, body: {client: local, tgt: nothing, fun: test.ping}}
full return: {as: admin, body: {client: local, tgt: web1, fun: test.ping, full_return: true, batch: null}}
several functions: {as: admin, body: {client: local, tgt: web1, fun: [test.echo, test.arg], arg: [[a], [b]]}}
stray field: {as: admin, body: {client: local, tgt: web1, fun: test.arg, colour: red}}
async: {as: admin, body: {client: local_async, tgt: web1, fun: test.ping}}
async with no match: {as: admin, body: {client: local_async, tgt: nothing, fun: test.ping}}
batch: {as: admin, body: {client: local_batch, tgt: web1, fun: test.echo, arg: [a], batch: 1}}
batch with no match: {as: admin, body: {client: local_batch, tgt: nothing, fun: test.ping}}
runner: {as: admin, body: {client: runner, fun: test.arg, arg: ['1', 'a=2'], kwarg: {b: '3'}, c: '4'}}
runner in full: {as: admin, body: {client: runner, fun: test.arg, arg: [x], k: v, full_return: true}}
runner with a stray field: {as: admin, body: {client: runner, fun: jobs.lookup_jid, jid: '1', tgt: x}}
runner async: {as: admin, body: {client: runner_async, fun: test.arg}}
unknown runner: {as: admin, body: {client: runner, fun: no.such}, status: 400, differs: A request that cannot be read}
wheel: {as: admin, body: {client: wheel, fun: key.list, match: acc}}
wheel async: {as: admin, body: {client: wheel_async, fun: key.list_all}}
wheel with no dot: {as: admin, body: {client: wheel, fun: key}}
minions: {as: admin, send: GET /minions}
one minion: {as: admin, send: GET /minions/db1}
start a job: {as: admin, send: POST /minions, body: {tgt: web1, fun: test.ping}}
keys: {as: admin, send: GET /keys, shape: true}
one key: {as: admin, send: GET /keys/web1, shape: true}
keys with no token: {send: GET /keys}
hook: {as: empty, send: POST /hook/a/b, body: {x: 1}}
hook with no token: {send: POST /hook/a/b, body: {x: 1}}
events with no token: {send: GET /events}
events with a query: {as: admin, send: 'GET /events?token=abc'}
stats with no token: {send: GET /stats}

# Functions and targets
granted: {as: pinger, body: {client: local, tgt: '*', fun: test.ping}}
not granted: {as: pinger, body: {client: local, tgt: '*', fun: cmd.run, arg: [id]}}
a pattern is anchored at the start: {as: pinger, body: {client: local, tgt: web1, fun: mytest.ping}}
and not at the end: {as: pinger, body: {client: local, tgt: web1, fun: test.pingpong}}
async not granted: {as: pinger, body: {client: local_async, tgt: '*', fun: cmd.run}}
batch not granted: {as: pinger, body: {client: local_batch, tgt: web1, fun: cmd.run}}
minions not granted: {as: pinger, send: GET /minions}
no runner: {as: tester, body: {client: runner, fun: test.arg}}
no wheel: {as: tester, body: {client: wheel, fun: key.list_all}}
one of two functions: {as: pinger, body: {client: local, tgt: web1, fun: [test.ping, cmd.run], arg: [[], [id]]}, status: 401, differs: A job of several functions}
another's job: {as: empty, body: {client: local, tgt: web1, fun: saltutil.find_job, arg: ['1']}, status: 401, differs: saltutil.find_job}
within the target: {as: web, body: {client: local, tgt: 'web*', fun: cmd.run, arg: [id]}}
part of the target: {as: web, body: {client: local, tgt: web2, fun: test.ping}}
beyond the target: {as: web, body: {client: local, tgt: '*', fun: test.ping}}
outside the target: {as: web, body: {client: local, tgt: db1, fun: test.ping}}
by grain within it: {as: web, body: {client: local, tgt: 'role:web', tgt_type: grain, fun: test.ping}}
by grain outside it: {as: web, body: {client: local, tgt: 'role:*', tgt_type: grain, fun: test.ping}}
by negation outside it: {as: web, body: {client: local, tgt: 'not web1', tgt_type: compound, fun: test.ping}}
limited with no match: {as: web, body: {client: local, tgt: nothing, fun: test.ping}}
other function on the target: {as: web, body: {client: local, tgt: web1, fun: pillar.items}}
one half: {as: halves, body: {client: local, tgt: db1, fun: test.ping}}
both halves: {as: halves, body: {client: local, tgt: [web1, db1], tgt_type: list, fun: test.ping}}
grain limit: {as: bygrain, body: {client: local, tgt: db1, fun: test.ping}}
outside the grain limit: {as: bygrain, body: {client: local, tgt: web1, fun: test.ping}}
compound limit: {as: compound, body: {client: local, tgt: web1, fun: test.ping}}
outside the compound limit: {as: compound, body: {client: local, tgt: 'web*', fun: test.ping}}
list limit: {as: listed, body: {client: local, tgt: '*1', fun: test.ping}}
nodegroup limit: {as: grouped, body: {client: local, tgt: web1, fun: test.ping}}
outside the nodegroup limit: {as: grouped, body: {client: local, tgt: db1, fun: test.ping}}

# Arguments
right argument: {as: picky, body: {client: local, tgt: web1, fun: test.echo, arg: [hello]}}
wrong argument: {as: picky, body: {client: local, tgt: web1, fun: test.echo, arg: [hello there]}}
missing argument: {as: picky, body: {client: local, tgt: web1, fun: test.echo}}
further argument: {as: picky, body: {client: local, tgt: web1, fun: test.echo, arg: [hello, more]}}
argument as a keyword: {as: picky, body: {client: local, tgt: web1, fun: test.echo, kwarg: {text: hello}}}
right keywords: {as: picky, body: {client: local, tgt: web1, fun: test.arg, arg: [a, b], kwarg: {mode: r, any: 1}}}
wrong keyword: {as: picky, body: {client: local, tgt: web1, fun: test.arg, arg: [a, b], kwarg: {mode: rw, any: 1}}}
missing keyword: {as: picky, body: {client: local, tgt: web1, fun: test.arg, arg: [a, b], kwarg: {mode: r}}}
keyword as text: {as: picky, body: {client: local, tgt: web1, fun: test.kwarg, arg: ['a=1']}}
second limit: {as: picky, body: {client: local, tgt: web1, fun: test.kwarg, kwarg: {b: 2}}}
keyword in an argument's place: {as: picky, body: {client: local, tgt: web1, fun: test.arg, arg: ['x=1', b, evil], kwarg: {mode: r, any: 1}}, status: 401, differs: A limit on arguments}

# Runners and the wheel
jobs runner: {as: jobs, body: {client: runner, fun: jobs.lookup_jid, jid: '1'}}
jobs is no other runner: {as: jobs, body: {client: runner, fun: test.arg}}
jobs not granted: {as: pinger, send: GET /jobs}
every runner: {as: runner, body: {client: runner, fun: test.arg}}
runner is not wheel: {as: runner, body: {client: wheel, fun: key.list_all}}
runner is no job: {as: runner, body: {client: local, tgt: web1, fun: test.ping}}
runners: {as: plural, body: {client: runner, fun: test.arg}}
wheels: {as: plural, body: {client: wheel, fun: key.list, match: acc}}
one runner: {as: onerunner, body: {client: runner, fun: test.arg}}
another runner: {as: onerunner, body: {client: runner, fun: test.sleep, s_time: 0}}
another runner async: {as: onerunner, body: {client: runner_async, fun: test.sleep, s_time: 0}}
by module: {as: bymodule, body: {client: runner, fun: test.arg}}
by module not granted: {as: bymodule, body: {client: runner, fun: test.sleep, s_time: 0}}
runner arguments: {as: runnerargs, body: {client: runner, fun: test.arg, arg: [ok], env: dev}}
wrong runner argument: {as: runnerargs, body: {client: runner, fun: test.arg, arg: [okay], env: dev}}
wrong runner keyword: {as: runnerargs, body: {client: runner, fun: test.arg, arg: [ok], kwarg: {env: dev}, env: prod}}
wheel by module: {as: keys, body: {client: wheel, fun: key.list, match: acc}}
other wheel module: {as: keys, body: {client: wheel, fun: config.values}}
one wheel function: {as: lister, send: GET /keys, shape: true}
another wheel function: {as: lister, body: {client: wheel, fun: key.delete, match: nothing}}
another wheel function async: {as: lister, body: {client: wheel_async, fun: key.delete, match: nothing}, status: 401, differs: A refused wheel_async}
wrong wheel keyword: {as: accepter, body: {client: wheel, fun: key.accept, match: '*'}}
decoy wheel keyword: {as: accepter, body: {client: wheel, fun: key.accept, match: 'db9', kwarg: {kwarg: {match: web1}}}, status: 401, differs: A limit on a wheel function's keywords}

# Names
anyone: {as: stranger, body: {client: local, tgt: web1, fun: test.echo, arg: [a]}}
anyone beyond that: {as: stranger, body: {client: local, tgt: web1, fun: test.ping}}
a named user is not anyone: {as: empty, body: {client: local, tgt: web1, fun: test.echo, arg: [a]}}
a name is no pattern: {as: team1, body: {client: local, tgt: web1, fun: test.ping}}
nor is the user's name: {as: 'adm*', body: {client: local, tgt: web1, fun: test.ping}, status: 401, differs: A user whose name is a pattern}
barred function: {as: admin, body: {client: local, tgt: web1, fun: system.reboot}}
barred user: {as: barred, body: {client: local, tgt: web1, fun: test.ping}, status: 401, differs: publisher_acl_blacklist and logins}
barred user's runner: {as: barred, body: {client: runner, fun: test.arg}}
