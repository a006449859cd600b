# Prometheus alert rules, for a scrape job named penstock.
groups:
  - name: penstock
    rules:
      - alert: PenstockDown
        expr: up{job="penstock"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
      # A pod that is gone is no target, so it is never down.
      - alert: PenstockAbsent
        expr: absent(up{job="penstock"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus finds no proxy to scrape in the job penstock"
      - alert: PenstockNotReady
        expr: penstock_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot forward or cannot decide its policies; /readyz says why"
      - alert: PenstockConfigStale
        expr: penstock_config_stale == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its config and runs an older one; /v1/status says why"
      - alert: PenstockPoliciesDiffer
        expr: penstock_control_policies_differ == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} and a peer have different policies, so one may be refusing governed traffic"
      - alert: PenstockControlTopicMisconfigured
        expr: penstock_control_misconfigured == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The control topic's retention or cleanup policy was changed; /v1/status on {{ $labels.instance }} has the remedy"
      - alert: PenstockTopicsUnderReplicated
        expr: penstock_under_replicated_topics > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} owned topics have too few replicas or too low a minimum ISR; /v1/status on {{ $labels.instance }} lists them"
      - alert: PenstockCertificateExpiring
        expr: penstock_certificate_expiry_timestamp_seconds - time() < 7 * 24 * 3600
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.setting }} on {{ $labels.instance }} expires within a week"
      - alert: PenstockNearConnectionLimit
        expr: penstock_connections / penstock_connections_limit > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of limits.max_connections"
      - alert: PenstockNearDescriptorLimit
        expr: process_open_fds{job="penstock"} / process_max_fds{job="penstock"} > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors"
      - alert: PenstockSheddingConnections
        expr: rate(penstock_connections_closed_total{reason=~"max_connections|max_connections_per_address|max_buffered_bytes|out_of_descriptors"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps closing connections for {{ $labels.reason }}"
      - alert: PenstockBrokerUnreachable
        expr: rate(penstock_connections_closed_total{reason="broker_unreachable"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach a broker that clients ask for"
      - alert: PenstockLoginsFailing
        expr: rate(penstock_logins_total{result=~"refused|failed"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Clients' logins on {{ $labels.instance }} keep ending as {{ $labels.result }}; the log says why"
      # Renewals are rare, so this looks further back. One failure alone does not last until it fires.
      - alert: PenstockLoginRenewalsFailing
        expr: increase(penstock_login_renewals_total{result=~"refused|failed"}[15m]) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Renewals of logins on {{ $labels.instance }} keep ending as {{ $labels.result }}, so connections end with their sessions"
      - alert: PenstockPanic
        expr: increase(penstock_connections_closed_total{reason="panic"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "An interceptor panicked on {{ $labels.instance }}; the log has the stack"
      - alert: PenstockJobFailing
        expr: rate(penstock_job_failures_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The job {{ $labels.name }} keeps failing; /v1/status has its error"
      - alert: PenstockJobSkippedRecords
        expr: increase(penstock_job_skipped_offsets_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Kafka deleted records before the job {{ $labels.name }} read them; raise its source's retention"
      - alert: PenstockRetentionThreatensGroup
        expr: max by (group, risk) (penstock_group_retention_warnings) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Unread records of the group {{ $labels.group }} are {{ $labels.risk }}; penstock groups describe says where"
      - alert: PenstockRouteSinkDown
        expr: sum by (route) (rate(penstock_route_failures_total{kind="sink"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The route {{ $labels.route }} cannot write to a destination; penstock routes list says why"
      - alert: PenstockRouteLosingRecords
        expr: sum by (route, fate) (increase(penstock_route_unrouted_records_total{fate=~"unmatched|ignored|rolled_back"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The route {{ $labels.route }} has {{ $labels.fate }} records; penstock routes list has its last error"
      - alert: PenstockRouteSkippedRecords
        expr: sum by (route) (increase(penstock_route_skipped_offsets_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Kafka deleted records before the route {{ $labels.route }} sent them; raise its source's retention"
      - alert: PenstockRouteBehind
        expr: sum by (route) (penstock_route_lag) > 100000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The route {{ $labels.route }} is {{ $value | humanize }} offsets behind its source"
      - alert: PenstockTableUnavailable
        expr: penstock_sow_state{state=~"blocked|stopped"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The table {{ $labels.table }} is {{ $labels.state }} on {{ $labels.instance }}; penstock sow list says why"
      - alert: PenstockTablesNearSharedMemoryLimit
        expr: penstock_sow_total_memory_bytes / penstock_sow_total_memory_limit_bytes > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The tables on {{ $labels.instance }} are at {{ $value | humanizePercentage }} of sow_limits.max_memory_bytes"
      - alert: PenstockTableNearMemoryLimit
        expr: penstock_sow_memory_bytes / penstock_sow_memory_limit_bytes > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The table {{ $labels.table }} is at {{ $value | humanizePercentage }} of its max_memory_bytes"
