# docs/runbook.md says what to do about each.
groups:
  - name: forebay
    rules:
      - alert: ForebayDown
        expr: up{job="forebay"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Forebay at {{ $labels.instance }} cannot be scraped."
      - alert: ForebayUpstreamDown
        expr: count by (namespace, node) (forebay_upstream_up == 0)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Sidecars cannot reach Redis at {{ $labels.node }}."
      - alert: ForebayErrors
        expr: >-
          sum by (namespace) (rate(forebay_cache_errors_total[5m]))
          / sum by (namespace) (rate(forebay_commands_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of commands get an error from Forebay."
      - alert: ForebayStaleAnswer
        expr: sum by (namespace, rule) (increase(forebay_bound_violations_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "A local answer under {{ $labels.rule }} was outside its bound."
      - alert: ForebayReloadFailed
        expr: count by (namespace) (forebay_reload_failed == 1)
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The config file is broken, and a pod that restarts will not start."
      - alert: ForebayCacheOff
        expr: count by (namespace) (forebay_tracking_refused > 0)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Redis refuses tracking, so the local cache is off. Run forebay check."
      - alert: ForebayLeasesRefused
        expr: sum by (namespace) (rate(forebay_companion_refusals_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Redis refuses leases and grace copies. Run forebay check."
      - alert: ForebayWaitsTimeOut
        expr: >-
          sum by (namespace, rule) (rate(forebay_rebuild_events_total{outcome="timed_out"}[5m]))
          / sum by (namespace, rule) (rate(forebay_rebuild_events_total{outcome="waited"}[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Rebuilds under {{ $labels.rule }} take longer than rebuild_wait."
      - alert: ForebayClosesClients
        expr: >-
          sum by (namespace, guard)
          (increase(forebay_guard_events_total{guard=~"buffers|max_clients"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Clients are closed or refused for the limit {{ $labels.guard }}."
      - alert: ForebayFlood
        expr: >-
          sum by (namespace, guard)
          (rate(forebay_guard_events_total{guard=~"rate_limit|write_flood|distinct_keys|miss_flood"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The guard {{ $labels.guard }} sees a flood. Its audit lines name the client."
