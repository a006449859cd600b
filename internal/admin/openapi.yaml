# Served as /openapi.json. Tests hold it to the routes, and to real answers.
openapi: 3.0.3
info:
  title: Penstock
  version: "1"
  description: >-
    The HTTP side of a Penstock proxy. With no tokens configured it listens only on loopback, and every caller is an admin.
    An operation's x-role is the least role that its token needs. An unknown parameter or field is refused with 400.
security: [{token: []}]
tags:
  - {name: proxy, description: This process and its peers}
  - {name: leases, description: One writer for each partition}
  - {name: groups, description: Consumer groups and their offsets}
  - {name: consuming, description: "Consuming over HTTP, and dead letters"}
  - {name: tables, description: The last value for each key}
  - {name: records, description: "Publishing, rules and routes"}

paths:
  /:
    get:
      operationId: getConsole
      tags: [proxy]
      summary: The web console
      security: []
      responses:
        "200": {description: Its page, content: {text/html: {}}}
        default: &problem {$ref: "#/components/responses/Problem"}
  /console/{file}:
    get:
      operationId: getConsoleFile
      tags: [proxy]
      summary: One of the console's files
      security: []
      parameters: [{name: file, in: path, required: true, schema: &text {type: string}}]
      responses:
        "200": {description: The file, content: {text/javascript: {}, text/css: {}, image/svg+xml: {}, text/html: {}}}
        default: *problem
  /openapi.json:
    get:
      operationId: getOpenAPI
      tags: [proxy]
      summary: This document
      security: []
      responses:
        "200": {description: The document, content: {application/json: {schema: {type: object}}}}
        default: *problem
  /healthz:
    get:
      operationId: getHealth
      tags: [proxy]
      summary: Succeeds while the process runs
      security: []
      responses: &probed
        "200":
          description: It is so
          content: {application/json: {schema: {type: object, required: [status], properties: {status: {type: string, enum: [alive, ready]}}}}}
        default: *problem
  /readyz:
    get:
      operationId: getReadiness
      tags: [proxy]
      summary: Succeeds while the proxy can forward and decide its policies
      security: []
      responses: *probed
  /metrics:
    get:
      operationId: getMetrics
      tags: [proxy]
      summary: Prometheus metrics
      x-role: read
      responses:
        "200": {description: The text format, content: {text/plain: {}}}
        default: *problem
  /debug/pprof/{profile}:
    get:
      operationId: getProfile
      tags: [proxy]
      summary: A Go profile, if admin.pprof is on
      x-role: admin
      parameters:
        - {name: profile, in: path, required: true, schema: *text, example: heap}
        - {name: seconds, in: query, schema: &count {type: integer, format: int64, minimum: 0}}
        - {name: debug, in: query, schema: *count}
      responses:
        "200": {description: The profile, content: {application/octet-stream: {}, text/plain: {}, text/html: {}}}
        default: *problem
  /v1/status:
    get:
      operationId: getStatus
      tags: [proxy]
      summary: Brokers, peers, jobs and the last reload
      x-role: read
      responses: &status
        "200": {description: The status, content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: *problem
  /v1/reload:
    post:
      operationId: reload
      tags: [proxy]
      summary: Reloads the config file; 422 leaves the old config running
      x-role: admin
      responses: *status
  /v1/whoami:
    get:
      operationId: getCaller
      tags: [proxy]
      summary: The rights of the caller's token
      x-role: read
      responses:
        "200": {description: Its rights, content: {application/json: {schema: {$ref: "#/components/schemas/Caller"}}}}
        default: *problem
  /v1/clients:
    get:
      operationId: listClients
      tags: [proxy]
      summary: The Kafka clients of this proxy, those with the most bytes first
      x-role: read
      parameters: [{name: limit, in: query, schema: {type: integer, minimum: 0, maximum: 10000, default: 100}}]
      responses:
        "200":
          description: The clients, and how many there are in all
          content:
            application/json:
              schema:
                type: object
                required: [total, clients]
                properties: {total: *count, clients: {type: array, items: {$ref: "#/components/schemas/Client"}}}
        default: *problem

  /v1/leases:
    get:
      operationId: listLeases
      tags: [leases]
      summary: Every proxy's leases
      x-role: read
      responses:
        "200":
          description: By topic and partition
          content:
            application/json:
              schema: {type: object, required: [leases], properties: {leases: &leases {type: array, items: {$ref: "#/components/schemas/Lease"}}}}
        default: *problem
  /v1/leased-topics:
    get:
      operationId: listLeasedTopics
      tags: [leases]
      summary: The topics that have a lease rule, held or not
      x-role: read
      responses:
        "200":
          description: By name
          content:
            application/json:
              schema: {type: object, required: [topics], properties: {topics: {type: array, items: {$ref: "#/components/schemas/LeasedTopic"}}}}
        default: *problem
  /v1/leases/{topic}:
    parameters: [&topic {name: topic, in: path, required: true, schema: *text}]
    delete:
      operationId: revokeLeases
      tags: [leases]
      summary: Revokes all of a topic's leases; 404 if it has no holder
      x-role: admin
      responses: &revoked
        "200":
          description: The leases as they were
          content: {application/json: {schema: {type: object, required: [revoked], properties: {revoked: *leases}}}}
        default: *problem
  /v1/leases/{topic}/{partition}:
    parameters: [*topic, {name: partition, in: path, required: true, schema: &partition {type: integer, format: int32, minimum: 0}}]
    delete:
      operationId: revokeLease
      tags: [leases]
      summary: Revokes one partition's lease; 404 if it has no holder
      x-role: admin
      responses: *revoked

  /v1/groups:
    get:
      operationId: listGroups
      tags: [groups]
      summary: Lists the groups
      x-role: read
      responses:
        "200":
          description: By name
          content:
            application/json:
              schema: {type: object, required: [groups], properties: {groups: {type: array, items: {$ref: "#/components/schemas/GroupSummary"}}}}
        default: *problem
  /v1/groups/{group}:
    parameters: [&group {name: group, in: path, required: true, schema: *text}]
    get:
      operationId: describeGroup
      tags: [groups]
      summary: A group's members, offsets and lag
      x-role: read
      responses: &described
        "200": &description {description: The group as it is now, content: {application/json: {schema: {$ref: "#/components/schemas/Group"}}}}
        default: *problem
    put:
      operationId: createGroup
      tags: [groups]
      summary: Creates a group, or gives it a subscription type
      x-role: admin
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Subscription"}}}}
      responses: {"200": *description, "201": *description, default: *problem}
    delete:
      operationId: deleteGroup
      tags: [groups]
      summary: Deletes a group that has no members
      x-role: admin
      parameters:
        - {name: discard, in: query, description: Deletes a queue even if it has unfinished records, schema: &off {type: boolean, default: false}}
      responses:
        "200": {description: Its name, content: {application/json: {schema: {type: object, required: [deleted], properties: {deleted: *text}}}}}
        default: *problem
  /v1/groups/{group}/bindings/{topic}:
    parameters: [*group, *topic]
    put:
      operationId: bindGroup
      tags: [groups]
      summary: Holds the group's place in a topic, from the earliest offset unless told otherwise
      x-role: admin
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties: &target
                strategy: {type: string, enum: [to-earliest, to-latest, to-offset, shift-by, to-datetime, by-duration]}
                value: {description: "An offset, a shift, a time or a duration", oneOf: [*text, {type: integer, format: int64}]}
      responses: *described
    delete:
      operationId: unbindGroup
      tags: [groups]
      summary: Forgets the binding and the offsets
      x-role: admin
      responses: *described
  /v1/groups/{group}/reset:
    parameters: [*group]
    post:
      operationId: resetGroup
      tags: [groups]
      summary: Moves the offsets, even while consumers run
      x-role: admin
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [strategy]
              properties:
                <<: *target
                topic: &chosenTopic {type: string, minLength: 1, description: Left out for all of the group's topics}
                partitions: &partitions {type: array, items: *partition}
                dry_run: *off
      responses: &moved
        "200": {description: Where each partition goes, content: {application/json: {schema: {$ref: "#/components/schemas/Moves"}}}}
        default: *problem
  /v1/groups/{group}/skip:
    parameters: [*group]
    post:
      operationId: skipRecord
      tags: [groups]
      summary: Moves one partition past its first uncommitted record; with an offset, past that one or none
      x-role: admin
      requestBody: {content: {application/json: {schema: {type: object, properties: {topic: *chosenTopic, partition: *partition, offset: *count}}}}}
      responses: *moved
  /v1/groups/{group}/pause:
    parameters: [*group]
    post: {operationId: pauseGroup, tags: [groups], summary: Takes the members' partitions away, x-role: admin, responses: *described}
  /v1/groups/{group}/resume:
    parameters: [*group]
    post: {operationId: resumeGroup, tags: [groups], summary: Ends a pause, x-role: admin, responses: *described}

  /v1/groups/{group}/consume:
    parameters: [*group]
    post:
      operationId: consume
      tags: [consuming]
      summary: Takes a batch from a group that has a subscription type
      x-role: admin
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                max_messages: {type: integer, minimum: 1, maximum: 100, default: 100}
                timeout: {type: string, default: 5s, description: At most 60s}
                ack_later: &on {type: boolean, default: true}
                dead_letters: *off
                consumer: &consumer {type: string, maxLength: 128, description: Tells apart callers that share a token}
                topics: &texts {type: array, items: *text}
      responses:
        "200":
          description: The batch, which may be empty
          content:
            application/json:
              schema: {type: object, required: [messages], properties: {messages: &messages {type: array, items: {$ref: "#/components/schemas/Message"}}}}
        default: *problem
  /v1/groups/{group}/ack:
    parameters: [*group]
    post:
      <<: &verdict
        tags: [consuming]
        x-role: admin
        requestBody:
          required: true
          content:
            application/json:
              schema: {type: object, required: [ids], properties: {ids: {type: array, maxItems: 500, items: *text}, reason: *text}}
        responses:
          "200":
            description: The verdict is stored
            content: {application/json: {schema: {type: object, required: [accepted, expired], properties: {accepted: *count, expired: *texts}}}}
          default: *problem
      operationId: ack
      summary: Finishes deliveries
  /v1/groups/{group}/nack:
    parameters: [*group]
    post: {<<: *verdict, operationId: nack, summary: Has deliveries tried again after their backoff}
  /v1/groups/{group}/reject:
    parameters: [*group]
    post: {<<: *verdict, operationId: reject, summary: Makes deliveries dead letters}
  /v1/groups/{group}/extend:
    parameters: [*group]
    post: {<<: *verdict, operationId: extend, summary: Begins the ack_timeout of deliveries again}
  /v1/groups/{group}/leave:
    parameters: [*group]
    post:
      operationId: leaveGroup
      tags: [consuming]
      summary: Gives up the caller's place in an exclusive or failover group
      x-role: admin
      requestBody: {content: {application/json: {schema: {type: object, properties: {consumer: *consumer}}}}}
      responses:
        "200": {description: Whether it had one, content: {application/json: {schema: {type: object, required: [left], properties: {left: &flag {type: boolean}}}}}}
        default: *problem
  /v1/groups/{group}/dead-letters:
    parameters: [*group]
    get:
      operationId: listDeadLetters
      tags: [consuming]
      summary: A page of a queue's dead letters, oldest first
      x-role: read
      parameters:
        - {name: limit, in: query, schema: {type: integer, minimum: 0, maximum: 1000, default: 100}}
        - {name: from, in: query, description: The last page's next, schema: *count}
      responses:
        "200":
          description: The page, with next if there is another
          content: {application/json: {schema: {type: object, required: [dead_letters], properties: {dead_letters: *messages, next: *text}}}}
        default: *problem
    delete:
      operationId: purgeDeadLetters
      tags: [consuming]
      summary: Deletes dead letters; all of them if no ids are given
      x-role: admin
      parameters: [{name: ids, in: query, explode: false, schema: &letters {type: array, minItems: 1, maxItems: 1000, items: *text}}]
      responses:
        "200": {description: How many, content: {application/json: {schema: {type: object, required: [purged], properties: {purged: *count}}}}}
        default: *problem
  /v1/groups/{group}/dead-letters/redrive:
    parameters: [*group]
    post:
      operationId: redriveDeadLetters
      tags: [consuming]
      summary: Puts dead letters back into the queue; all of them if no ids are given
      x-role: admin
      requestBody: {content: {application/json: {schema: {type: object, properties: {ids: *letters}}}}}
      responses:
        "200": {description: How many, content: {application/json: {schema: {type: object, required: [redriven], properties: {redriven: *count}}}}}
        default: *problem

  /v1/sow:
    get:
      operationId: listTables
      tags: [tables]
      summary: Lists the tables
      x-role: read
      responses:
        "200":
          description: By name
          content:
            application/json:
              schema: {type: object, required: [tables], properties: {tables: {type: array, items: {$ref: "#/components/schemas/Table"}}}}
        default: *problem
  /v1/sow/{table}:
    parameters: [&table {name: table, in: path, required: true, schema: *text}]
    get:
      operationId: queryTable
      tags: [tables]
      summary: Queries one snapshot of a table
      x-role: read
      parameters:
        - &filter {name: filter, in: query, description: An expression, example: /status = 'open', schema: *text}
        - &order {name: order_by, in: query, description: "Expressions, each perhaps with DESC", schema: *text}
        - &select {name: select, in: query, description: "Expressions, each perhaps with AS and a name", schema: *text}
        - &offset {name: offset, in: query, schema: *count}
        - &limit {name: limit, in: query, schema: *count}
        - &at {name: at, in: query, description: "An RFC 3339 time, milliseconds since 1970, or a time before now such as -5m", schema: *text}
        - &consistency
          name: consistency
          in: query
          description: current first waits for all that was written before the call
          schema: {type: string, enum: [current, local], default: current}
      responses: &rows
        "200":
          description: The rows, streamed. A failure on the way breaks the connection.
          content:
            application/json:
              schema: {type: object, required: [records], properties: {records: {type: array, items: {$ref: "#/components/schemas/Row"}}}}
        default: *problem
    delete:
      operationId: deleteRows
      tags: [tables]
      summary: Deletes the rows that match
      x-role: admin
      parameters: [{<<: *filter, required: true}]
      responses: &deleted
        "200": {description: How many, content: {application/json: {schema: {type: object, required: [deleted], properties: {deleted: *count}}}}}
        default: *problem
  /v1/sow/{table}/count:
    parameters: [*table]
    get:
      operationId: countRows
      tags: [tables]
      summary: Counts the rows that match
      x-role: read
      parameters: [*filter, *at, *consistency]
      responses:
        "200": {description: How many, content: {application/json: {schema: {type: object, required: [count], properties: {count: *count}}}}}
        default: *problem
  /v1/sow/{table}/keys/{key}:
    parameters: [*table, {name: key, in: path, required: true, schema: *text}]
    get:
      operationId: getRow
      tags: [tables]
      summary: One key's row, or 404
      x-role: read
      parameters: [*select, *at, *consistency]
      responses:
        "200": {description: The row, content: {application/json: {schema: {$ref: "#/components/schemas/Row"}}}}
        default: *problem
    delete: {operationId: deleteRow, tags: [tables], summary: Deletes one key's row, x-role: admin, responses: *deleted}
  /v1/sow/{table}/watch:
    parameters: [*table]
    get:
      operationId: watchTable
      tags: [tables]
      summary: A table's rows, and then every change
      x-role: read
      security: &ticketed [{token: []}, {ticket: []}]
      parameters:
        - *filter
        - *select
        - *consistency
        - &snapshot {name: snapshot, in: query, description: false sends only changes, schema: *on}
        - &delta {name: delta, in: query, description: Sends later sights of a key as merge patches, schema: *off}
        - &conflate {name: conflate, in: query, description: Sends only a key's last change within this time, example: 1s, schema: *text}
      responses: &events
        "200":
          description: >-
            Server-sent events. The data of record and update is a Row, and of remove a Row with a reason in place of its value.
            snapshot_end has the number of records, reset says to forget all rows, and end has a reason and a detail.
          content: {text/event-stream: {}}
        default: *problem
  /v1/sow-search:
    get:
      operationId: searchTables
      tags: [tables]
      summary: Queries every table whose name matches
      x-role: read
      parameters:
        - &tables {name: tables, in: query, required: true, description: A regular expression, schema: *text}
        - *filter
        - *order
        - *select
        - *offset
        - *limit
        - *at
        - *consistency
      responses: *rows
  /v1/sow-search/watch:
    get:
      operationId: watchTables
      tags: [tables]
      summary: Watches every table whose name matches
      x-role: read
      security: *ticketed
      parameters: [*tables, *filter, *select, *consistency, *snapshot, *delta, *conflate]
      responses: *events
  /v1/tickets:
    post:
      operationId: issueTicket
      tags: [tables]
      summary: A ticket that opens watches for a minute
      x-role: read
      responses:
        "200":
          description: The ticket
          content:
            application/json:
              schema: {type: object, required: [ticket, expires], properties: {ticket: *text, expires: &time {type: string, format: date-time}}}
        default: *problem
  /v1/sow/{table}/definition:
    parameters: [*table]
    put:
      operationId: defineTable
      tags: [tables]
      summary: Defines a table, or changes it
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/TableDefinition"}}}}
      responses:
        "200": &standing {description: How the table stands, content: {application/json: {schema: {$ref: "#/components/schemas/Table"}}}}
        "201": *standing
        default: *problem
    delete:
      operationId: dropTable
      tags: [tables]
      summary: Drops a table that was defined at run time
      x-role: admin
      responses:
        "200": {description: Its name, content: {application/json: {schema: {type: object, required: [dropped], properties: {dropped: *text}}}}}
        default: *problem
  /v1/sow/{table}/rebuild:
    parameters: [*table]
    post:
      operationId: rebuildTable
      tags: [tables]
      summary: Starts to build a table again from its source
      x-role: admin
      parameters: [{name: accept_loss, in: query, description: Goes on although the source has lost records, schema: *off}]
      responses: {"202": *standing, default: *problem}

  /v1/topics/{topic}/records:
    parameters: [*topic]
    post:
      operationId: publish
      tags: [records]
      summary: Publishes records, under the same leases and rules as any producer
      x-role: admin
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [records]
              properties: {records: {type: array, maxItems: 10000, items: {$ref: "#/components/schemas/PostedRecord"}}}
      responses:
        "200":
          description: All were written
          content:
            application/json:
              schema: {type: object, required: [records], properties: {records: &receipts {type: array, items: {$ref: "#/components/schemas/Receipt"}}}}
        default: *problem
  /v1/routes:
    get:
      operationId: listRoutes
      tags: [records]
      summary: Every route's counts, lag and errors
      x-role: read
      responses:
        "200":
          description: By name
          content:
            application/json:
              schema: {type: object, required: [routes], properties: {routes: {type: array, items: {$ref: "#/components/schemas/Route"}}}}
        default: *problem
  /v1/routes/{route}:
    parameters: [{name: route, in: path, required: true, schema: *text}]
    get:
      operationId: describeRoute
      tags: [records]
      summary: One route's counts, lag and errors
      x-role: read
      responses:
        "200": {description: The route, content: {application/json: {schema: {$ref: "#/components/schemas/Route"}}}}
        default: *problem
  /v1/rules/evaluate:
    post:
      operationId: evaluateRules
      tags: [records]
      summary: Tries records, and writes nothing
      x-role: read
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [records]
              properties:
                route: {type: string, description: "A route, which goes with no topic, ruleset or format"}
                topic: {type: string, description: An inspected topic}
                ruleset: {type: string, description: "One or more rulesets, as the header penstock-rule spells them"}
                format: *text
                records: {type: array, minItems: 1, maxItems: 1000, items: {$ref: "#/components/schemas/PostedRecord"}}
      responses:
        "200":
          description: One result for each record
          content:
            application/json:
              schema: {type: object, required: [results], properties: {results: {type: array, items: {$ref: "#/components/schemas/Evaluation"}}}}
        default: *problem

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: One of admin.tokens}
    ticket: {type: apiKey, in: query, name: ticket, description: From POST /v1/tickets}
  responses:
    Problem:
      description: >-
        400: a malformed request. 401: no known token. 403: the token, Host or Origin does not allow it. 404: no such thing.
        409: the present state rules it out. 413: too large. 422: a config or a record was refused. 503: try again.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
  schemas:
    Problem:
      type: object
      description: An RFC 9457 problem document
      required: [type, title, status, detail]
      properties:
        type: *text
        title: *text
        status: {type: integer}
        detail: {type: string, description: The cause}
        parameter: {type: string, description: The parameter that has a syntax error}
        column: {type: integer, minimum: 1, description: "Where that is, in characters"}
        record: {type: integer, description: The index of the published record that failed}
        records: *receipts
    Caller:
      type: object
      required: [name, role, topics]
      properties:
        name: *text
        role: {type: string, enum: [read, admin]}
        topics: {type: array, nullable: true, items: *text, description: Names and globs; null for every topic}
    Client:
      type: object
      description: The open connections that share a client id, an address and a principal
      required: [client_id, address, principal, connections, requests, request_bytes, reply_bytes]
      properties: {client_id: *text, address: *text, principal: *text, connections: *count, requests: *count, request_bytes: *count, reply_bytes: *count}
    Status:
      type: object
      required: [version, started, ready, roles, policy, last_reload, brokers, control, jobs, under_replicated_topics]
      properties:
        version: *text
        started: *time
        ready: *flag
        reason: *text
        roles: *texts
        policy: {type: string, description: A fingerprint of the config's policies}
        last_reload:
          type: object
          nullable: true
          required: [at, trigger]
          properties: {at: *time, trigger: {type: string, enum: [file, signal, api]}, error: *text}
        brokers: {type: array, items: {type: object, required: [node_id, address], properties: {node_id: {type: integer}, address: *text}}}
        control:
          type: object
          required: [topic, offset, entries, ready, proxies, policies_differ]
          properties:
            topic: *text
            offset: &integer {type: integer, format: int64}
            entries: *count
            ready: *flag
            reason: *text
            proxies:
              type: array
              items:
                type: object
                required: [id, address, self, runs_jobs, fingerprint]
                properties: {id: *text, address: *text, self: *flag, runs_jobs: *flag, fingerprint: *text}
            policies_differ: *flag
            problem: *text
            lacking: {type: array, items: {type: object, required: [kind, pattern], properties: {kind: *text, pattern: *text}}}
        jobs:
          type: array
          items:
            type: object
            required: [name, local]
            properties: {name: *text, owner: *text, owner_address: *text, local: *flag, error: *text, stopped: *flag}
        under_replicated_topics:
          type: array
          items:
            type: object
            required: [topic, replicas, want_replicas, min_insync_replicas, want_min_insync_replicas]
            properties: {topic: *text, replicas: *count, want_replicas: *count, min_insync_replicas: *count, want_min_insync_replicas: *count}
    Lease:
      type: object
      required: [topic, partition, holder, generation, state, principal, address, client_id, producer_id, proxies, waiters, locked_out]
      properties:
        topic: *text
        partition: {type: integer, minimum: -1, description: -1 for a lease on the whole topic}
        holder: *text
        generation: *integer
        state: {type: string, enum: [held, grace, free, unreadable]}
        principal: *text
        address: *text
        client_id: *text
        producer_id: {type: integer, format: int64, description: -1 if the holder is not idempotent}
        transactional_id: *text
        proxies: *texts
        claim_topic: *text
        waiters: {type: array, items: *text, description: First to last}
        locked_out: *texts
        trial: {type: boolean, description: Its rule only logs and counts}
    LeasedTopic:
      type: object
      required: [topic, partitions, scope, mode, enforce]
      properties:
        topic: *text
        partitions: *count
        scope: {type: string, enum: [partition, topic]}
        mode: {type: string, enum: [exclusive, wait, fence, shared]}
        enforce: *flag
        claim_topic: *text
    Subscription:
      type: object
      description: An entry of subscriptions in the config file. Lengths of time are text, such as 5s.
      properties:
        group: *text
        type: &type {type: string, enum: [exclusive, failover, shared, key_shared]}
        enforce: *flag
        ack_timeout: *text
        source: *text
        queue_topic: *text
        start: {type: string, enum: [latest, earliest]}
        lanes: *count
        max_in_flight: *count
        max_retries: *count
        backoff: *text
        max_backoff: *text
    GroupSummary:
      type: object
      required: [group, state, paused, members, topics]
      properties: {group: *text, type: *type, state: *text, protocol: *text, paused: *flag, members: *count, topics: *texts}
    Group:
      type: object
      description: Only a queue has backlog, in_flight, retrying, dead_letters and oldest_age. protocol is classic, consumer, streams or share.
      required: [group, state, paused, members, bindings, partitions, warnings]
      properties:
        group: *text
        type: *type
        state: *text
        protocol: *text
        paused: *flag
        subscription: {$ref: "#/components/schemas/Subscription"}
        members:
          type: array
          items:
            type: object
            required: [member_id, client_id, assignment]
            properties:
              member_id: *text
              instance_id: *text
              client_id: *text
              host: *text
              role: {type: string, enum: [active, standby]}
              assignment: {type: object, additionalProperties: *partitions}
        bindings: *texts
        partitions:
          type: array
          items:
            type: object
            required: [topic, partition, current_offset, log_end_offset, lag]
            properties:
              topic: *text
              partition: *partition
              current_offset: &optional {type: integer, format: int64, nullable: true}
              log_end_offset: *count
              lag: *optional
              member: *text
        warnings:
          type: array
          items:
            type: object
            required: [risk, topic, partition, message]
            properties: {risk: {type: string, enum: [at_risk, overtaken]}, topic: *text, partition: *partition, message: *text}
        backlog: *count
        in_flight: *count
        retrying: *count
        dead_letters: *count
        oldest_age: {type: number, description: Seconds}
        problem: *text
    Moves:
      type: object
      required: [group, new_group, dry_run, partitions]
      properties:
        group: *text
        new_group: {type: boolean, description: There was no such group before the call}
        dry_run: *flag
        partitions:
          type: array
          items:
            type: object
            required: [topic, partition, previous_offset, new_offset]
            properties: {topic: *text, partition: *partition, previous_offset: *optional, new_offset: *count}
    Content:
      type: object
      required: [key, value, headers]
      properties: &content
        key: {type: string, nullable: true}
        key_encoding: &base64 {type: string, enum: [base64]}
        value: &value {nullable: true, description: "Any JSON if encoding is json, and otherwise a string"}
        encoding: &encoding {type: string, enum: [json, text, base64]}
        headers: &headers {type: object, additionalProperties: {type: string, nullable: true}, description: Names may repeat}
        binary_headers: {type: object, additionalProperties: *text, description: "Those that are not text, in base64"}
    Message:
      type: object
      required: [id, key, value, headers, attempt, topic, partition, offset, timestamp]
      properties:
        <<: *content
        id: {type: string, description: Names one delivery or one dead letter}
        attempt: *count
        topic: *text
        partition: *partition
        offset: *count
        timestamp: *time
        reason: {type: string, description: Why it is a dead letter}
    Table:
      type: object
      required: [name, defined_in, state, rows, memory_bytes, max_memory_bytes]
      properties:
        name: *text
        kind: {type: string, enum: [in_place, sourced, view]}
        source: *text
        key: *texts
        defined_in: {type: string, enum: [config, api]}
        definition: {$ref: "#/components/schemas/TableDefinition"}
        state: {type: string, enum: [loading, ready, blocked, stopped, not_held]}
        reason: *text
        rows: *count
        memory_bytes: *count
        max_memory_bytes: *count
        outdated_records: *count
        ties: *count
        unmatched_tombstones: *count
    TableDefinition:
      type: object
      description: An entry of sow in the config file. Lengths of time are text, such as 2m.
      properties:
        name: *text
        source: *text
        format: {type: string, enum: [json, avro, protobuf]}
        key: *texts
        key_format: {type: string, enum: [text, json, avro, protobuf]}
        version: *text
        join: {type: object, properties: {table: *text, key: *texts, as: *text}}
        filter: *text
        group_by: *texts
        select: {type: object, additionalProperties: *text}
        ttl: *text
        conflate: *text
        history: *text
        max_memory_bytes: *count
    Row:
      type: object
      required: [key, partition, offset, timestamp]
      properties:
        table: {type: string, description: Only in a search}
        key: *text
        key_encoding: *base64
        value: *value
        encoding: *encoding
        delta: {type: boolean, description: "In a watch, marks a merge patch"}
        reason: {type: string, enum: [deleted, expired, match, truncated], description: "In a watch, why the row has gone"}
        partition: *partition
        offset: *count
        timestamp: *time
    PostedRecord:
      type: object
      required: [value]
      properties:
        key: &posted {nullable: true, description: "A string stands for its text and other JSON for itself, unless the encoding says otherwise"}
        key_encoding: *encoding
        value: *posted
        encoding: *encoding
        headers: *headers
        partition: *partition
    Receipt:
      type: object
      required: [status]
      properties: {status: {type: string, enum: [written, not_written, unknown]}, partition: *partition, offset: *integer}
    Route:
      type: object
      required: [name, source, errors_topic, lag, rules, unmatched, discarded, ignored, rolled_back, last_error, partitions]
      properties:
        name: *text
        source: *text
        errors_topic: *text
        lag: *count
        rules:
          type: array
          items: {type: object, required: [name, destination, routed], properties: {name: *text, destination: *text, routed: *count}}
        unmatched: *count
        discarded: *count
        ignored: *count
        rolled_back: *count
        last_error: {type: object, nullable: true, required: [at, message], properties: {at: *time, message: *text}}
        error: {type: string, description: What holds the route up at present}
        partitions:
          type: array
          items: {type: object, required: [partition, lag, owner], properties: {partition: *partition, lag: *count, owner: *text, error: *text}}
    Evaluation:
      type: object
      required: [result, hits, record]
      properties:
        result: {type: integer, nullable: true, minimum: -1, maximum: 1, description: "0 for a hit, 1 for a miss, -1 for a failure; null if no ruleset ran"}
        hits: *texts
        verdict: {type: string, enum: [accept, reject, would_reject, route, errors, discard, rollback, fail]}
        rule: {type: string, description: The route's rule that took the record}
        destinations: {type: array, items: {type: object, description: "A service, with the fields that were calculated for it"}}
        reason: *text
        record: {$ref: "#/components/schemas/Content"}
