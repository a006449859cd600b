tags:
  - {name: tables, description: The last value for each key}

x-anchors:
  - &problem {$ref: "#/components/responses/Problem"}
  - &text {type: string}
  - &count {type: integer, format: int64, minimum: 0}
  - &partition {type: integer, format: int32, minimum: 0}
  - &off {type: boolean, default: false}
  - &on {type: boolean, default: true}
  - &texts {type: array, items: {type: string}}
  - &time {type: string, format: date-time}
  - &base64 {type: string, enum: [base64]}
  - &value {nullable: true, description: "Any JSON if encoding is json, and otherwise a string"}
  - &encoding {type: string, enum: [json, text, base64]}

paths:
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
        - &after {name: after, in: query, description: "Goes on after a row: the next of an answer, or a key", schema: *text}
        - &explain {name: explain, in: query, description: Gives plans in place of records, schema: *off}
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
              schema:
                type: object
                properties:
                  records: {type: array, items: {$ref: "#/components/schemas/Row"}}
                  next: {type: string, description: "Once limit is reached, the after of the next page"}
                  plans: {type: array, items: {$ref: "#/components/schemas/Plan"}}
                oneOf: [{required: [records]}, {required: [plans]}]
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
      security: &ticketed [{token: []}, {password: []}, {ticket: []}]
      parameters:
        - *filter
        - *select
        - *consistency
        - &snapshot {name: snapshot, in: query, description: false sends only changes, schema: *on}
        - &delta {name: delta, in: query, description: Sends later sights of a key as merge patches, schema: *off}
        - &conflate {name: conflate, in: query, description: Sends only a key's last change within this time, example: 1s, schema: *text}
        - *order
        - *offset
        - *limit
        - &resume {name: last_event_id, in: query, description: The id to resume from if there is no Last-Event-ID, schema: *text}
        - &lastEvent {name: Last-Event-ID, in: header, description: The id to resume from, schema: *text}
      responses: &events
        "200":
          description: >-
            Server-sent events. The data of record and update is a Row, and of remove a Row with a reason in place of its value;
            on a live page they have from and position. snapshot_end and page_end have the number of records, and resumed that of changes.
            reset says to forget all rows, and like end has a reason and a detail.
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
        - *after
        - *explain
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
      parameters: [*tables, *filter, *select, *consistency, *snapshot, *delta, *conflate, *order, *offset, *limit, *resume, *lastEvent]
      responses: *events
  /v1/sow/{table}/definition:
    parameters: [*table]
    put:
      operationId: defineTable
      tags: [tables]
      summary: Defines a table, or changes it
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/TableDefinition"}}}}
      parameters: [&dryRun {name: dry_run, in: query, description: "Changes nothing, and counts what would change", schema: *off}]
      responses:
        "200":
          description: How the table stands, or what a dry run found
          content: {application/json: {schema: {oneOf: [{$ref: "#/components/schemas/Table"}, {$ref: "#/components/schemas/Differences"}]}}}
        "201": &tableStatus {description: How the table stands, content: {application/json: {schema: {$ref: "#/components/schemas/Table"}}}}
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
      summary: Makes a table's rows afresh, and writes those that differ
      x-role: admin
      parameters: [{name: accept_loss, in: query, description: Goes on although that loses rows, schema: *off}, *dryRun]
      responses:
        "200": {description: What a dry run found, content: {application/json: {schema: {$ref: "#/components/schemas/Differences"}}}}
        "202": *tableStatus
        default: *problem

components:
  schemas:
    Table:
      type: object
      required: [name, defined_in, state, max_memory_bytes]
      properties:
        name: *text
        kind: {type: string, enum: [in_place, sourced, view]}
        source: *text
        key: *texts
        defined_in: {type: string, enum: [config, api]}
        definition: {$ref: "#/components/schemas/TableDefinition"}
        state: {type: string, enum: [loading, ready, blocked, stopped, not_held]}
        reason: *text
        restricted: {type: boolean, description: Set in place of the figures about rows if a filter restricts the caller}
        rows: *count
        memory_bytes: *count
        max_memory_bytes: *count
        storage: &storage {type: string, enum: [memory, disk]}
        disk_bytes: *count
        indexes:
          type: array
          items:
            type: object
            required: [expression, state, bytes]
            properties: {expression: *text, state: {type: string, enum: [ready, building]}, bytes: *count}
        change:
          description: Set while a change of definition or a rebuild has yet to be made
          type: object
          required: [state]
          properties: {state: {type: string, enum: [catching_up, waiting, held]}, lost: *count}
        held_by:
          description: The live proxies that hold a table which this one does not.
          type: array
          items: {type: object, required: [address], properties: {address: *text, admin: *text}}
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
        join:
          oneOf:
            - &join {type: object, properties: {table: *text, key: *texts, as: *text}}
            - {type: array, items: *join}
        filter: *text
        group_by: *texts
        select: {type: object, additionalProperties: *text}
        ttl: *text
        conflate: *text
        history: *text
        index: *texts
        storage: *storage
        max_memory_bytes: *count
    Differences:
      type: object
      required: [rows, added, changed, removed, lost, rejected]
      properties: {rows: *count, added: *count, changed: *count, removed: *count, lost: *count, rejected: *count}
    Plan:
      type: object
      required: [table, access, sorts, summary]
      properties:
        table: *text
        access: {type: string, enum: [index, key, scan]}
        index: *text
        candidates: *count
        sorts: {type: boolean}
        summary: *text
    Row:
      type: object
      required: [key, partition, offset, timestamp]
      properties:
        table: {type: string, description: Only in a search}
        key: *text
        key_encoding: *base64
        value: *value
        encoding: *encoding
        headers: {type: object, additionalProperties: {type: string, nullable: true}}
        binary_headers: {type: object, description: "Those that are not text, in base64", additionalProperties: *text}
        from: {<<: *count, description: "On a live page, the position that the row leaves"}
        position: {<<: *count, description: "On a live page, the position that the row takes"}
        delta: {type: boolean, description: "In a watch, marks a merge patch"}
        reason: {type: string, enum: [deleted, expired, match, truncated, page], description: "In a watch, why the row has gone"}
        partition: *partition
        offset: *count
        timestamp: *time
