x-anchors:
  - &problem {$ref: "#/components/responses/Problem"}
  - &topic {name: topic, in: path, required: true, schema: {type: string}}

paths:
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
              schema: {type: object, required: [records], properties: {records: {type: array, items: {$ref: "#/components/schemas/Receipt"}}}}
        default: *problem
