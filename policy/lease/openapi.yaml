tags:
  - {name: leases, description: One writer for each partition}

x-anchors:
  - &problem {$ref: "#/components/responses/Problem"}
  - &text {type: string}
  - &count {type: integer, format: int64, minimum: 0}
  - &texts {type: array, items: {type: string}}
  - &flag {type: boolean}
  - &integer {type: integer, format: int64}

paths:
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
    parameters: [*topic, {name: partition, in: path, required: true, schema: {type: integer, format: int32, minimum: 0}}]
    delete:
      operationId: revokeLease
      tags: [leases]
      summary: Revokes one partition's lease; 404 if it has no holder
      x-role: admin
      responses: *revoked

components:
  schemas:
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
