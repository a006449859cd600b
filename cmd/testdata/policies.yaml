upstream: {brokers: [kafka:9092]}
leases:
  - {topic: ledger, scope: topic, grace: 4s, idle_timeout: 1m, principals: ["User:a"]}
  - {topic: shards, claim_topic: shards.claim}
subscriptions:
  - {group: billing, type: failover}
  - {group: mailers, type: key_shared, source: jobs, lanes: 8, max_retries: 2}
sow:
  - {name: prices}
  - {name: orders.sow, source: orders, key: [/id], version: /v, ttl: 1h, history: 1h, conflate: 1s}
  - {name: orders.priced, source: orders.sow, filter: /qty > 0, select: {id: /id, qty: /qty}, join: {table: prices, key: [/item], as: price}}
  - {name: by_item, source: orders.sow, group_by: [/item], select: {orders: COUNT(*)}}
rulesets:
  - name: paid
    match: /amount > 0
    actions: [{template: note.txt}]
inspect:
  - {topic: payments, ruleset: paid, result_header: true}
routes:
  - name: split
    source: payments
    on_sink_down: {max_retries: 3, finally: rollback}
    aws: {region: eu-north-1}
    rules:
      - {all: [/amount > 100], ruleset: paid, to: {kafka: {topic: large, key: {expr: /id}}}}
      - {any: [/mail = TRUE], to: {sqs: {queue: mail, attributes: {origin: shop}}}}
      - {to: {discard: true}}
