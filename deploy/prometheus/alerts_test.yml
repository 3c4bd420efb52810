# promtool test rules deploy/prometheus/alerts_test.yml
#
# Each test lists all the alerts that fire, so a false alarm fails it too.
rule_files: [alerts.yml]

tests:
  - name: a healthy stream with one replica down, and a first copy
    interval: 1m
    input_series:
      - {series: 'up{job="pgratchet", stream="a", instance="1"}', values: 1x30}
      - {series: 'up{job="pgratchet", stream="a", instance="2"}', values: 0x30}
      - {series: 'pgratchet_running{stream="a"}', values: 1x30}
      - {series: 'pgratchet_reachable{stream="a", side="source"}', values: 1x30}
      - {series: 'pgratchet_slot_lost{stream="a"}', values: 0x30}
      - {series: 'pgratchet_retries_total{stream="a"}', values: 0x10 3x20}
      - {series: 'pgratchet_wal_retained_bytes{stream="a"}', values: 2e10x30}
      - {series: 'pgratchet_wal_safe_bytes{stream="a"}', values: 8e10x30}
      - {series: 'pgratchet_wal_limit_bytes{stream="a"}', values: 1e11x30}
      - {series: 'pgratchet_lag_seconds{stream="a"}', values: 0+60x30}
      - {series: 'pgratchet_phase{stream="a", phase="copying"}', values: 1x30}
      - {series: 'pgratchet_phase{stream="a", phase="streaming"}', values: 0x30}
      - {series: 'pgratchet_phase{stream="a", phase="cutting_over"}', values: 0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: no target at all
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="PgratchetDown"}', value: 1}

  - name: a budget that runs out
    interval: 1m
    input_series:
      - {series: 'up{job="pgratchet"}', values: 1x30}
      - {series: pgratchet_wal_safe_bytes, values: 100-5x20}
      - {series: pgratchet_wal_limit_bytes, values: 100x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 10m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples:
          - {labels: '{alertname="PgratchetWALBudgetHalfSpent"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing", severity="critical"})
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="PgratchetWALBudgetNearlySpent"}', value: 1}

  - name: a fault a stream
    interval: 1m
    input_series:
      - {series: 'up{job="pgratchet", stream="down", instance="1"}', values: 0x30}
      - {series: 'up{job="pgratchet", stream="down", instance="2"}', values: 0x30}
      - {series: 'pgratchet_running{stream="idle"}', values: 0x30}
      - {series: 'pgratchet_reachable{stream="cut", side="source"}', values: 1x30}
      - {series: 'pgratchet_reachable{stream="cut", side="target"}', values: 0x30}
      - {series: 'pgratchet_slot_lost{stream="lost"}', values: 1x30}
      - {series: 'pgratchet_wal_retained_bytes{stream="uncapped"}', values: 2e10x30}
      - {series: 'pgratchet_lag_seconds{stream="slow"}', values: 90x30}
      - {series: 'pgratchet_phase{stream="slow", phase="streaming"}', values: 1x30}
      - {series: 'pgratchet_retries_total{stream="flaky"}', values: 0+2x30}
      - {series: 'pgratchet_phase{stream="fenced", phase="cutting_over"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, stream, side) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="PgratchetDown", stream="down"}', value: 1}
          - {labels: '{alertname="PgratchetNotDriven", stream="idle"}', value: 1}
          - {labels: '{alertname="PgratchetSideUnreachable", stream="cut", side="target"}', value: 1}
          - {labels: '{alertname="PgratchetSlotLost", stream="lost"}', value: 1}
          - {labels: '{alertname="PgratchetWALPilingUp", stream="uncapped"}', value: 1}
          - {labels: '{alertname="PgratchetLagging", stream="slow"}', value: 1}
          - {labels: '{alertname="PgratchetRetrying", stream="flaky"}', value: 1}
          - {labels: '{alertname="PgratchetCutoverUnfinished", stream="fenced"}', value: 1}
