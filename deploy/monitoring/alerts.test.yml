# promtool test rules alerts.test.yml. Each alert must fire on one input, and not on a near one.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="forebay",instance="a",namespace="bad"}', values: 0x20 }
      - { series: 'up{job="forebay",instance="a",namespace="good"}', values: 1x20 }
    alert_rule_test:
      - alertname: ForebayDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { namespace: bad, severity: warning, job: forebay, instance: a }
            exp_annotations: { summary: "Forebay at a cannot be scraped." }
  - interval: 1m
    input_series:
      - { series: 'forebay_upstream_up{node="r:6379",namespace="bad"}', values: 0x20 }
      - { series: 'forebay_upstream_up{node="r:6379",namespace="good"}', values: 1x20 }
    alert_rule_test:
      - alertname: ForebayUpstreamDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { namespace: bad, severity: critical, node: "r:6379" }
            exp_annotations: { summary: "Sidecars cannot reach Redis at r:6379." }
  - interval: 1m
    input_series:
      - { series: 'forebay_cache_errors_total{cause="upstream",namespace="bad"}', values: 0+20x20 }
      - { series: 'forebay_commands_total{namespace="bad"}', values: 0+1000x20 }
      - { series: 'forebay_cache_errors_total{cause="upstream",namespace="good"}', values: 0+5x20 }
      - { series: 'forebay_commands_total{namespace="good"}', values: 0+1000x20 }
    alert_rule_test:
      - alertname: ForebayErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: { namespace: bad, severity: critical }
            exp_annotations: { summary: "Over 1% of commands get an error from Forebay." }
  - interval: 1m
    input_series:
      - { series: 'forebay_bound_violations_total{rule="p:",namespace="bad"}', values: 0x10 1x10 }
      - { series: 'forebay_bound_violations_total{rule="p:",namespace="good"}', values: 1x20 }
    alert_rule_test:
      - alertname: ForebayStaleAnswer
        eval_time: 15m
        exp_alerts:
          - exp_labels: { namespace: bad, severity: warning, rule: "p:" }
            exp_annotations: { summary: "A local answer under p: was outside its bound." }
  - interval: 1m
    input_series:
      - { series: 'forebay_reload_failed{namespace="bad"}', values: 1x20 }
      - { series: 'forebay_reload_failed{namespace="good"}', values: 0x20 }
    alert_rule_test:
      - alertname: ForebayReloadFailed
        eval_time: 15m
        exp_alerts:
          - exp_labels: { namespace: bad, severity: warning }
            exp_annotations: { summary: "The config file is broken, and a pod that restarts will not start." }
  - interval: 1m
    input_series:
      - { series: 'forebay_tracking_refused{namespace="bad"}', values: 1x20 }
      - { series: 'forebay_tracking_refused{namespace="good"}', values: 0x20 }
    alert_rule_test:
      - alertname: ForebayCacheOff
        eval_time: 15m
        exp_alerts:
          - exp_labels: { namespace: bad, severity: warning }
            exp_annotations: { summary: "Redis refuses tracking, so the local cache is off. Run forebay check." }
  - interval: 1m
    input_series:
      - { series: 'forebay_companion_refusals_total{namespace="bad"}', values: 0+1x20 }
      - { series: 'forebay_companion_refusals_total{namespace="good"}', values: 3x20 }
    alert_rule_test:
      - alertname: ForebayLeasesRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: { namespace: bad, severity: warning }
            exp_annotations: { summary: "Redis refuses leases and grace copies. Run forebay check." }
  - interval: 1m
    input_series:
      - { series: 'forebay_rebuild_events_total{rule="p:",outcome="timed_out",namespace="bad"}', values: 0+6x20 }
      - { series: 'forebay_rebuild_events_total{rule="p:",outcome="waited",namespace="bad"}', values: 0+10x20 }
      - { series: 'forebay_rebuild_events_total{rule="p:",outcome="timed_out",namespace="good"}', values: 0+4x20 }
      - { series: 'forebay_rebuild_events_total{rule="p:",outcome="waited",namespace="good"}', values: 0+10x20 }
    alert_rule_test:
      - alertname: ForebayWaitsTimeOut
        eval_time: 15m
        exp_alerts:
          - exp_labels: { namespace: bad, severity: warning, rule: "p:" }
            exp_annotations: { summary: "Rebuilds under p: take longer than rebuild_wait." }
  - interval: 1m
    input_series:
      - { series: 'forebay_guard_events_total{guard="buffers",namespace="bad"}', values: 0x10 1x10 }
      - { series: 'forebay_guard_events_total{guard="buffers",namespace="good"}', values: 1x20 }
    alert_rule_test:
      - alertname: ForebayClosesClients
        eval_time: 15m
        exp_alerts:
          - exp_labels: { namespace: bad, severity: warning, guard: buffers }
            exp_annotations: { summary: "Clients are closed or refused for the limit buffers." }
  - interval: 1m
    input_series:
      - { series: 'forebay_guard_events_total{guard="miss_flood",namespace="bad"}', values: 0+9x20 }
      - { series: 'forebay_guard_events_total{guard="miss_flood",namespace="good"}', values: 9x20 }
    alert_rule_test:
      - alertname: ForebayFlood
        eval_time: 15m
        exp_alerts:
          - exp_labels: { namespace: bad, severity: warning, guard: miss_flood }
            exp_annotations: { summary: "The guard miss_flood sees a flood. Its audit lines name the client." }
