x-anchors:
  - &problem {$ref: "#/components/responses/Problem"}
  - &text {type: string}
  - &count {type: integer, format: int64, minimum: 0}
  - &partition {type: integer, format: int32, minimum: 0}
  - &time {type: string, format: date-time}

paths:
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

components:
  schemas:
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
