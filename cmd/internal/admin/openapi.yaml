# Served as /openapi.json, with each feature's part merged in. Tests hold it to the routes, and to real answers.
openapi: 3.0.3
info:
  title: Penstock
  version: "1"
  description: >-
    The HTTP side of a Penstock proxy. With no tokens configured it listens only on loopback, and every caller is an admin.
    An operation's x-role is the least role that its token needs. For a caller with Kafka credentials, a password, an OIDC token
    or a client certificate, the brokers' ACLs decide instead. An unknown parameter or field is refused with 400.
security: [{token: []}, {password: []}]
tags:
  - {name: proxy, description: This process and its peers}
  - {name: records, description: "Publishing, rules and routes"}

x-anchors:
  - &partition {type: integer, format: int32, minimum: 0}
  - &texts {type: array, items: {type: string}}
  - &flag {type: boolean}
  - &receipts {type: array, items: {$ref: "#/components/schemas/Receipt"}}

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
      summary: Who the caller is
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

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: "One of admin.tokens, or an OIDC token"}
    password: {type: http, scheme: basic, description: A SASL user name and password for the brokers}
    ticket: {type: apiKey, in: query, name: ticket, description: From POST /v1/tickets}
  responses:
    Problem:
      description: >-
        400: a malformed request. 401: no credentials that count. 403: the token, an ACL, Host or Origin does not allow it. 404: no such thing.
        409: the present state rules it out. 413: too large. 422: a config or a record was refused.
        429: too many failed logins. 503: try again.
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
        accepts: {type: array, items: {type: string, enum: [token, password, oidc, certificate]}, description: "In a 401, what the caller could present"}
        refused: {type: string, enum: [certificate], description: Set if a 401 is about the caller's certificate}
        record: {type: integer, description: The index of the published record that failed}
        records: *receipts
    Caller:
      type: object
      required: [name, role, topics]
      properties:
        name: {type: string, description: "A token's name, or a principal"}
        kind: {type: string, enum: [password, oidc, certificate], description: "Its Kafka credentials, if it has those"}
        role: {type: string, enum: [read, admin, acls], description: acls for a caller with Kafka credentials}
        topics: {type: array, nullable: true, items: *text, description: "A token's names and globs; null for every topic, and empty where ACLs decide"}
        whole_proxy: {type: boolean, description: "With Kafka credentials, whether it may see the status, the clients and the metrics"}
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
    Content:
      type: object
      required: [key, value, headers]
      properties:
        key: {type: string, nullable: true}
        key_encoding: {type: string, enum: [base64]}
        value: {nullable: true, description: "Any JSON if encoding is json, and otherwise a string"}
        encoding: &encoding {type: string, enum: [json, text, base64]}
        headers: &headers {type: object, additionalProperties: {type: string, nullable: true}, description: Names may repeat}
        binary_headers: {type: object, additionalProperties: *text, description: "Those that are not text, in base64"}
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
