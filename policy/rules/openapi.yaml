x-anchors:
  - &problem {$ref: "#/components/responses/Problem"}
  - &text {type: string}
  - &texts {type: array, items: {type: string}}

paths:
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
                topic: {type: string, description: "An inspected topic, or the one that principal reads"}
                ruleset: {type: string, description: "One or more rulesets, as the header penstock-rule spells them"}
                format: *text
                principal: {type: string, description: "Shows what this reader would get, and goes with a topic alone"}
                client_id: {type: string, description: "That reader's, which may end in a filter of its own"}
                records: {type: array, minItems: 1, maxItems: 1000, items: {$ref: "#/components/schemas/PostedRecord"}}
      responses:
        "200":
          description: One result for each record
          content:
            application/json:
              schema: {type: object, required: [results], properties: {results: {type: array, items: {$ref: "#/components/schemas/Evaluation"}}}}
        default: *problem

components:
  schemas:
    Evaluation:
      type: object
      required: [result, hits, record]
      properties:
        result: {type: integer, nullable: true, minimum: -1, maximum: 1, description: "0 for a hit, 1 for a miss, -1 for a failure; null if no ruleset ran"}
        hits: *texts
        verdict: {type: string, enum: [accept, reject, would_reject, route, errors, discard, rollback, fail, show, hide, withhold]}
        rule: {type: string, description: The route's rule that took the record}
        destinations: {type: array, items: {type: object, description: "A service, with the fields that were calculated for it"}}
        reason: *text
        record: {$ref: "#/components/schemas/Content"}
