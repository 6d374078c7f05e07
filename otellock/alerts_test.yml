# Run with: promtool test rules otellock/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: 2% of waits are slow
    interval: 1m
    input_series:
      - series: 'taglock_wait_duration_seconds_bucket{job="shop",service="Shop",method="Place",backend="default",le="1"}'
        values: 0+98x30
      - series: 'taglock_wait_duration_seconds_bucket{job="shop",service="Shop",method="Place",backend="default",le="5"}'
        values: 0+100x30
      - series: 'taglock_wait_duration_seconds_bucket{job="shop",service="Shop",method="Place",backend="default",le="+Inf"}'
        values: 0+100x30
    alert_rule_test:
      - {alertname: TaglockSlowWaits, eval_time: 5m}
      - alertname: TaglockSlowWaits
        eval_time: 15m
        exp_alerts: &TaglockSlowWaits
          - exp_labels: {severity: warning, job: shop, service: Shop, method: Place, backend: default}
            exp_annotations:
              summary: Shop.Place waits long for its lock
              description: "1% of calls wait 3s or more. Look for a hot key or a slow holder with taglock ls."

  - name: 0.5% of waits are slow
    interval: 1m
    input_series:
      - series: 'taglock_wait_duration_seconds_bucket{job="shop",service="Shop",method="Place",backend="default",le="1"}'
        values: 0+199x30
      - series: 'taglock_wait_duration_seconds_bucket{job="shop",service="Shop",method="Place",backend="default",le="5"}'
        values: 0+200x30
      - series: 'taglock_wait_duration_seconds_bucket{job="shop",service="Shop",method="Place",backend="default",le="+Inf"}'
        values: 0+200x30
    alert_rule_test:
      - {alertname: TaglockSlowWaits, eval_time: 15m}

  - name: 6% of calls fail, for four reasons
    interval: 1m
    input_series:
      - series: 'taglock_calls_total{job="shop",service="Shop",method="Place",backend="default",outcome="released"}'
        values: 0+188x30
      - series: 'taglock_calls_total{job="shop",service="Shop",method="Place",backend="default",outcome="busy"}'
        values: 0+3x30
      - series: 'taglock_calls_total{job="shop",service="Shop",method="Place",backend="default",outcome="unavailable"}'
        values: 0+3x30
      - series: 'taglock_calls_total{job="shop",service="Shop",method="Place",backend="default",outcome="bad_key"}'
        values: 0+3x30
      - series: 'taglock_calls_total{job="shop",service="Shop",method="Place",backend="default",outcome="release_failed"}'
        values: 0+3x30
    alert_rule_test:
      - {alertname: TaglockFailureRate, eval_time: 3m}
      - alertname: TaglockFailureRate
        eval_time: 10m
        exp_alerts: &TaglockFailureRate
          - exp_labels: {severity: critical, job: shop, service: Shop, method: Place, backend: default}
            exp_annotations:
              summary: Shop.Place often fails to take or release its lock
              description: "6% of calls fail on the backend default. The outcome label of taglock_calls_total says why."

  - name: 4% of calls fail, many are skipped or cancelled, and a method is idle
    interval: 1m
    input_series:
      - series: 'taglock_calls_total{job="shop",service="Shop",method="Place",backend="default",outcome="released"}'
        values: 0+6x30
      - series: 'taglock_calls_total{job="shop",service="Shop",method="Place",backend="default",outcome="busy"}'
        values: 0+4x30
      - series: 'taglock_calls_total{job="shop",service="Shop",method="Place",backend="default",outcome="skipped"}'
        values: 0+30x30
      - series: 'taglock_calls_total{job="shop",service="Shop",method="Place",backend="default",outcome="canceled"}'
        values: 0+30x30
      - series: 'taglock_calls_total{job="shop",service="Shop",method="Place",backend="default",outcome="closed"}'
        values: 0+30x30
      - series: 'taglock_calls_total{job="shop",service="Shop",method="Deduct",backend="default",outcome="busy"}'
        values: 7+0x30
    alert_rule_test:
      - {alertname: TaglockFailureRate, eval_time: 10m}

  - name: lost rises from zero
    interval: 1m
    input_series:
      - series: 'taglock_calls_total{job="shop",service="Shop",method="Place",backend="default",outcome="lost"}'
        values: 0+0x20 1+0x20
    alert_rule_test:
      - {alertname: TaglockLockLost, eval_time: 5m}
      - {alertname: TaglockLockLost, eval_time: 20m}
      - alertname: TaglockLockLost
        eval_time: 22m
        exp_alerts: &TaglockLockLost
          - exp_labels: {severity: critical, job: shop, service: Shop, method: Place, backend: default}
            exp_annotations:
              summary: Shop.Place lost a lock while it ran
              description: "Two holders may have overlapped. The log names the key: check the data that it guards."
      - {alertname: TaglockDeadlock, eval_time: 22m}
      - {alertname: TaglockLockLost, eval_time: 35m}

  - name: lost first appears at one
    interval: 1m
    input_series:
      - series: 'taglock_calls_total{job="shop",service="Shop",method="Place",backend="default",outcome="lost"}'
        values: _x20 1+0x20
    alert_rule_test:
      - {alertname: TaglockLockLost, eval_time: 19m}
      - alertname: TaglockLockLost
        eval_time: 20m
        exp_alerts: *TaglockLockLost
      - alertname: TaglockLockLost
        eval_time: 28m
        exp_alerts: *TaglockLockLost
      - {alertname: TaglockLockLost, eval_time: 35m}

  - name: lost is old news after a failed scrape and after a restart
    interval: 1m
    input_series:
      - series: 'taglock_calls_total{job="shop",service="Shop",method="Place",backend="default",outcome="lost"}'
        values: 3+0x19 stale 3+0x19 0+0x20
    alert_rule_test:
      - {alertname: TaglockLockLost, eval_time: 21m}
      - {alertname: TaglockLockLost, eval_time: 30m}
      - {alertname: TaglockLockLost, eval_time: 45m}

  - name: deadlock rises from zero
    interval: 1m
    input_series:
      - series: 'taglock_calls_total{job="shop",service="Shop",method="Place",backend="default",outcome="deadlock"}'
        values: 0+0x20 1+0x20
    alert_rule_test:
      - {alertname: TaglockDeadlock, eval_time: 5m}
      - {alertname: TaglockDeadlock, eval_time: 20m}
      - alertname: TaglockDeadlock
        eval_time: 22m
        exp_alerts: &TaglockDeadlock
          - exp_labels: {severity: warning, job: shop, service: Shop, method: Place, backend: default}
            exp_annotations:
              summary: Shop.Place was refused to avoid a deadlock
              description: "Nested calls take locks in opposite orders, or write under a read lock. Name all the keys in the outer call's tag."
      - {alertname: TaglockLockLost, eval_time: 22m}
      - {alertname: TaglockDeadlock, eval_time: 35m}

  - name: deadlock first appears at one
    interval: 1m
    input_series:
      - series: 'taglock_calls_total{job="shop",service="Shop",method="Place",backend="default",outcome="deadlock"}'
        values: _x20 1+0x20
    alert_rule_test:
      - {alertname: TaglockDeadlock, eval_time: 19m}
      - alertname: TaglockDeadlock
        eval_time: 20m
        exp_alerts: *TaglockDeadlock
      - alertname: TaglockDeadlock
        eval_time: 28m
        exp_alerts: *TaglockDeadlock
      - {alertname: TaglockDeadlock, eval_time: 35m}

  - name: deadlock is old news after a failed scrape and after a restart
    interval: 1m
    input_series:
      - series: 'taglock_calls_total{job="shop",service="Shop",method="Place",backend="default",outcome="deadlock"}'
        values: 3+0x19 stale 3+0x19 0+0x20
    alert_rule_test:
      - {alertname: TaglockDeadlock, eval_time: 21m}
      - {alertname: TaglockDeadlock, eval_time: 30m}
      - {alertname: TaglockDeadlock, eval_time: 45m}
