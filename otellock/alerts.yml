# Prometheus alerts for the metrics of package otellock, as OpenTelemetry's
# Prometheus exporter names them. List this file under rule_files.
groups:
  - name: taglock
    rules:
      - alert: TaglockSlowWaits
        expr: |
          histogram_quantile(0.99,
            sum by (job, service, method, backend, le) (rate(taglock_wait_duration_seconds_bucket[5m]))
          ) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }}.{{ $labels.method }} waits long for its lock"
          description: "1% of calls wait {{ $value | humanizeDuration }} or more. Look for a hot key or a slow holder with taglock ls."

      # Skipped calls, cancelled callers and shutdown are not failures.
      - alert: TaglockFailureRate
        expr: |
          sum by (job, service, method, backend) (rate(taglock_calls_total{outcome=~"busy|unavailable|bad_key|release_failed"}[5m]))
          /
          sum by (job, service, method, backend) (rate(taglock_calls_total[5m]))
          > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.service }}.{{ $labels.method }} often fails to take or release its lock"
          description: "{{ $value | humanizePercentage }} of calls fail on the backend {{ $labels.backend }}. The outcome label of taglock_calls_total says why."

      # One loss or deadlock is enough. A method's series appear with its first call,
      # so one may start above zero, which increase() misses: hence the second term.
      - alert: TaglockLockLost
        expr: |
          sum by (job, service, method, backend) (
            increase(taglock_calls_total{outcome="lost"}[10m]) > 0
            or (
              max_over_time(taglock_calls_total{outcome="lost"}[10m]) > 0
              unless last_over_time(taglock_calls_total{outcome="lost"}[5m] offset 10m)
            )
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.service }}.{{ $labels.method }} lost a lock while it ran"
          description: "Two holders may have overlapped. The log names the key: check the data that it guards."

      - alert: TaglockDeadlock
        expr: |
          sum by (job, service, method, backend) (
            increase(taglock_calls_total{outcome="deadlock"}[10m]) > 0
            or (
              max_over_time(taglock_calls_total{outcome="deadlock"}[10m]) > 0
              unless last_over_time(taglock_calls_total{outcome="deadlock"}[5m] offset 10m)
            )
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }}.{{ $labels.method }} was refused to avoid a deadlock"
          description: "Nested calls take locks in opposite orders, or write under a read lock. Name all the keys in the outer call's tag."
