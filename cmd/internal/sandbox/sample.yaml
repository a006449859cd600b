# What "penstock dev" runs when it is given no file.
leases:
  - topic: ledger        # free for your own producers
  - topic: demo.ledger   # held by the sample's producer
  - topic: sensors       # a second producer for a partition waits in line
    mode: wait
  - topic: files         # write to files.claim to get a partition to yourself
    claim_topic: files.claim
subscriptions:
  - group: billing       # free for your own consumers
    type: exclusive
  - group: demo.billing  # held by the sample's consumer
    type: exclusive
  - group: auditors      # one member reads, and the others stand by
    type: failover
  - group: mailers       # a queue, whose members subscribe to jobs.mailers
    type: shared
    source: jobs
    start: earliest
    lanes: 8
sow:
  - name: prices         # a compacted topic, indexed in place
  - name: orders.sow     # the latest order for each id in its JSON
    source: orders
    key: [/id]
  - name: orders.open    # a view: those of them that are open
    source: orders.sow
    filter: /status = 'open'
  - name: orders.by_status
    source: orders.sow
    group_by: [/status]
    select: {status: /status, orders: COUNT(*)}
rulesets:
  - name: valid-payment
    match: /id IS NOT NULL AND /amount > 0
  - name: drop-card
    actions: [{json: {steps: [{op: remove, selector: $.card}]}}]
inspect:
  - topic: payments      # a bad payment is refused, and a good one loses its card number
    ruleset: {all: [valid-payment, drop-card]}
routes:
  - name: split-payments
    source: payments
    start: earliest
    default: rollback    # what no rule takes goes to the route's errors topic
    rules:
      - name: large
        all: [/amount > 100]
        to: {kafka: {topic: payments.large, partitioning: key, key: {expr: /id}}}
      - name: euro
        all: [/currency = 'EUR']
        to: {kafka: {topic: payments.euro}}
      - name: dollar
        all: [/currency = 'USD']
        to: {kafka: {topic: payments.dollar}}
