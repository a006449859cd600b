paths:
  /v1/blocked-clients:
    get:
      operationId: listBlockedClients
      summary: The client ids that are turned away
      x-role: read
      responses:
        "200":
          description: The list
          content:
            application/json:
              schema:
                type: object
                properties:
                  blocked_clients: {type: array, items: {type: string}}
        default: {$ref: "#/components/responses/Problem"}
