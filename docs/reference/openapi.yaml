openapi: 3.1.0
info:
  title: Natron's salt-api
  version: "1"
  description: >-
    The routes of Salt's rest_cherrypy, at their default paths. A GET route also takes HEAD, and every path takes OPTIONS.
    Replies are JSON, or YAML if Accept asks for application/x-yaml. docs/reference/api.md has the settings and the limits.
servers:
  - url: https://localhost:8000
security: [{header: []}, {cookie: []}]
paths:
  /:
    get:
      summary: Name the clients
      security: []
      responses:
        "200": {description: A greeting, content: {application/json: {schema: {type: object, properties: {return: {const: Welcome}, clients: {type: array, items: {type: string}}}}}}}
        default: {$ref: "#/components/responses/Refusal"}
    post:
      summary: Run commands in order, as the session's user
      requestBody: {$ref: "#/components/requestBodies/Commands"}
      responses:
        "200": {$ref: "#/components/responses/Results"}
        default: {$ref: "#/components/responses/Refusal"}
  /run:
    post:
      summary: Run commands that each hold a token, or eauth, username and password
      security: []
      requestBody: {$ref: "#/components/requestBodies/Commands"}
      responses:
        "200": {$ref: "#/components/responses/Results"}
        default: {$ref: "#/components/responses/Refusal"}
  /login:
    get:
      summary: Ask to log in
      security: []
      responses:
        "200": {description: Please log in}
        default: {$ref: "#/components/responses/Refusal"}
    post:
      summary: Get a token, also as the header X-Auth-Token and the cookie session_id
      security: []
      requestBody: {$ref: "#/components/requestBodies/Password"}
      responses:
        "200":
          description: The token, and the user's grants
          content:
            application/json:
              schema:
                type: object
                properties:
                  return:
                    type: array
                    items:
                      type: object
                      properties:
                        token: {type: string}
                        start: {type: number}
                        expire: {type: number}
                        user: {type: string}
                        eauth: {type: string}
                        perms: {type: [array, object], description: An empty object if there are none}
        default: {$ref: "#/components/responses/Refusal"}
  /logout:
    post:
      summary: Revoke the token on every master, and end its streams
      responses:
        "200": {description: Your token has been cleared}
        default: {$ref: "#/components/responses/Refusal"}
  /token:
    post:
      summary: Get a token and no cookie. It needs the runner client, and a grant for auth.mk_token
      security: []
      requestBody: {$ref: "#/components/requestBodies/Password"}
      responses:
        "200":
          description: One token for each set of credentials
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  properties: {token: {type: string}, start: {type: number}, expire: {type: number}, name: {type: string}, eauth: {type: string}, groups: {type: array, items: {type: string}}}
        default: {$ref: "#/components/responses/Refusal"}
  /minions:
    get:
      summary: Run grains.items on every minion
      responses:
        "200": {$ref: "#/components/responses/Results"}
        default: {$ref: "#/components/responses/Refusal"}
    post:
      summary: Start jobs, as the client local_async does
      requestBody: {$ref: "#/components/requestBodies/Commands"}
      responses:
        "202": {description: "Each job's jid and minions under return, and its path under _links.jobs"}
        default: {$ref: "#/components/responses/Refusal"}
  /minions/{mid}:
    parameters: [{$ref: "#/components/parameters/mid"}]
    get:
      summary: Run grains.items on the minions that match
      responses:
        "200": {$ref: "#/components/responses/Results"}
        default: {$ref: "#/components/responses/Refusal"}
  /jobs:
    get:
      summary: List the jobs that the user may see, as jobs.list_jobs does
      responses:
        "200": {$ref: "#/components/responses/Results"}
        default: {$ref: "#/components/responses/Refusal"}
  /jobs/{jid}:
    parameters: [{name: jid, in: path, required: true, schema: {type: string}}]
    get:
      summary: Show one job. One that the user may not see reads as unknown
      responses:
        "200": {description: "What jobs.list_job gives under info, and each minion's result under return"}
        default: {$ref: "#/components/responses/Refusal"}
  /keys:
    get:
      summary: List the keys, as key.list_all does
      responses:
        "200": {description: The ids by state, under return}
        default: {$ref: "#/components/responses/Refusal"}
    post:
      summary: Make a key pair for a minion and accept it, as key.gen_accept does
      security: []
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded: {schema: {$ref: "#/components/schemas/NewKey"}}
          application/json: {schema: {$ref: "#/components/schemas/NewKey"}}
      responses:
        "200": {description: minion.pem and minion.pub, content: {application/x-tar: {}}}
        default: {$ref: "#/components/responses/Refusal"}
  /keys/{mid}:
    parameters: [{$ref: "#/components/parameters/mid"}]
    get:
      summary: Show fingerprints, as key.finger does
      responses:
        "200": {description: The fingerprints by state and id, under return}
        default: {$ref: "#/components/responses/Refusal"}
  /events:
    get:
      summary: Follow the events that the user may see
      parameters: [{name: Last-Event-ID, in: header, schema: {type: string}, description: Go on after the event with this id}]
      responses:
        "200": {description: "For each event the lines tag, data and id", content: {text/event-stream: {}}}
        default: {$ref: "#/components/responses/Refusal"}
  /hook:
    post: &hook
      summary: Fire the event salt/netapi/hook, followed by the rest of the path
      requestBody:
        content: {application/json: {}, application/x-yaml: {}, application/x-www-form-urlencoded: {}, text/plain: {}}
      responses:
        "200": {description: The event is stored, content: {application/json: {schema: {type: object, properties: {success: {const: true}}}}}}
        default: {$ref: "#/components/responses/Refusal"}
  /hook/{tag}:
    parameters: [{name: tag, in: path, required: true, schema: {type: string}, description: It may hold slashes}]
    post: *hook
  /stats:
    get:
      summary: Count this process's requests and streams
      responses:
        "200": {description: The counters}
        default: {$ref: "#/components/responses/Refusal"}
  /app:
    get: &file
      summary: Serve the file that app, static or favicon names
      security: []
      responses:
        "200": {description: The file}
        default: {$ref: "#/components/responses/Refusal"}
  /app/{path}:
    parameters: [{$ref: "#/components/parameters/path"}]
    get: *file
  /static/{path}:
    parameters: [{$ref: "#/components/parameters/path"}]
    get: *file
  /favicon.ico:
    get: *file
components:
  securitySchemes:
    header: {type: apiKey, in: header, name: X-Auth-Token}
    cookie: {type: apiKey, in: cookie, name: session_id, description: "Only from the API's own origin, or one that cors_origin names"}
  parameters:
    mid: {name: mid, in: path, required: true, schema: {type: string}, description: A glob of minion ids}
    path: {name: path, in: path, required: true, schema: {type: string}, description: It may hold slashes}
  requestBodies:
    Commands:
      required: true
      content:
        application/json: &commands
          schema: {oneOf: [{$ref: "#/components/schemas/Command"}, {type: array, maxItems: 1000, items: {$ref: "#/components/schemas/Command"}}]}
        application/x-yaml: *commands
        text/plain: *commands
        application/x-www-form-urlencoded: {schema: {$ref: "#/components/schemas/Command"}}
    Password:
      required: true
      content:
        application/json: &password
          schema: {$ref: "#/components/schemas/Password"}
        application/x-yaml: *password
        text/plain: *password
        application/x-www-form-urlencoded: *password
  responses:
    Results:
      description: One result for each command; for local_batch, one for each minion
      headers:
        Natron-Note: {schema: {type: string}, description: "Why a minion is silent, or which fields were ignored. It may repeat"}
      content: {application/json: {schema: {type: object, properties: {return: {type: array}}}}}
    Refusal:
      description: A refusal or a failure
      headers:
        Retry-After: {schema: {type: integer}}
      content:
        application/json:
          schema:
            type: object
            required: [status, return]
            properties:
              status: {type: integer}
              return: {type: string, description: The reason}
              done: {type: array, description: The results of the commands that ran before the one that failed}
  schemas:
    Password:
      type: object
      required: [eauth, username, password]
      properties:
        eauth: {type: string}
        username: {type: string}
        password: {type: string}
        token_expire: {type: number, description: Seconds. It counts for the users of token_expire_user_override}
    NewKey:
      type: object
      required: [mid]
      properties:
        mid: {type: string}
        force: {type: boolean}
        keysize: {type: integer}
        token: {type: string}
        eauth: {type: string}
        username: {type: string}
        password: {type: string}
    Command:
      type: object
      description: For the runner and wheel clients, any further field is a keyword of the function.
      required: [fun]
      properties:
        client: {enum: [local, local_async, local_batch, local_subset, runner, runner_async, ssh, wheel, wheel_async]}
        fun: {type: [string, array]}
        arg: {description: "A list, or one value"}
        kwarg: {type: object}
        tgt: {type: [string, array]}
        tgt_type: {type: string, default: glob}
        delimiter: {type: string}
        timeout: {type: number}
        gather_job_timeout: {type: number}
        full_return: {type: boolean}
        expect_minions: {type: boolean, default: true, description: "With false, a silent minion's result is false"}
        jid: {type: string}
        ret: {type: string}
        metadata: {}
        ret_config: {}
        ret_kwargs: {}
        module_executors: {}
        executor_opts: {}
        start_event: {type: boolean}
        batch: {type: [string, integer], default: 10%}
        batch_wait: {type: number}
        batch_by: {enum: [site]}
        max_failures: {type: [string, integer]}
        require_all: {type: boolean}
        failhard: {type: boolean}
        raw: {type: boolean, description: "For local_batch: give each return as its event"}
        subset: {type: integer, default: 3}
        token: {type: string}
        eauth: {type: string}
        username: {type: string}
        password: {type: string}
