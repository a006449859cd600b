tags:
  - {name: groups, description: Consumer groups and their offsets}
  - {name: consuming, description: "Consuming over HTTP, and dead letters"}

x-anchors:
  - &problem {$ref: "#/components/responses/Problem"}
  - &text {type: string}
  - &count {type: integer, format: int64, minimum: 0}
  - &topic {name: topic, in: path, required: true, schema: {type: string}}
  - &partition {type: integer, format: int32, minimum: 0}
  - &time {type: string, format: date-time}
  - &content {key: {type: string, nullable: true}, key_encoding: {type: string, enum: [base64]}, value: {nullable: true, description: "Any JSON if encoding is json, and otherwise a string"}, encoding: {type: string, enum: [json, text, base64]}, headers: {type: object, additionalProperties: {type: string, nullable: true}, description: Names may repeat}, binary_headers: {type: object, additionalProperties: {type: string}, description: "Those that are not text, in base64"}}

paths:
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
                ack_later: {type: boolean, default: true}
                dead_letters: *off
                consumer: &consumer {type: string, maxLength: 128, description: Tells apart callers that share a token}
                topics: &texts {type: array, items: *text}
      responses:
        "200":
          description: The batch, which may be empty
          content:
            application/json:
              schema: {type: object, required: [messages], properties: {messages: {type: array, items: {$ref: "#/components/schemas/Message"}}}}
        default: *problem
  /v1/groups/{group}/ack:
    parameters: [*group]
    post:
      <<: &acknowledge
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
    post: {<<: *acknowledge, operationId: nack, summary: Has deliveries tried again after their backoff}
  /v1/groups/{group}/reject:
    parameters: [*group]
    post: {<<: *acknowledge, operationId: reject, summary: Makes deliveries dead letters}
  /v1/groups/{group}/extend:
    parameters: [*group]
    post: {<<: *acknowledge, operationId: extend, summary: Begins the ack_timeout of deliveries again}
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

components:
  schemas:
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
      description: Only a queue has backlog, in_flight, retrying, dead_letters and oldest_age. protocol is classic, consumer, streams or share. A principal that may not describe a queue's source is not shown that, its partitions or its warnings.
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
    Message:
      type: object
      required: [id, key, value, headers, attempt, topic, partition, offset, timestamp]
      properties:
        <<: *content
        id: {type: string, description: "Names one delivery or one dead letter. That of a dead letter's delivery begins with dead-"}
        attempt: *count
        topic: *text
        partition: *partition
        offset: *count
        timestamp: *time
        reason: {type: string, description: Why it is a dead letter}
