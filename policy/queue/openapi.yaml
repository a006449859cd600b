x-anchors:
  - &problem {$ref: "#/components/responses/Problem"}
  - &text {type: string}
  - &count {type: integer, format: int64, minimum: 0}
  - &group {name: group, in: path, required: true, schema: *text}
  - &messages {type: array, items: {$ref: "#/components/schemas/Message"}}

paths:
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
