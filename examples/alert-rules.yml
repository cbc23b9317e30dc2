# Prometheus alerts for the metrics in docs/web.md. List this file under `rule_files`.
groups:
  - name: nursery-sup
    rules:
      - alert: TreeUnreachable
        expr: nursery_sup_up == 0 or up{job="nursery-sup"} == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ or $labels.tree $labels.instance }} does not answer"

      - alert: ChildFailed
        expr: nursery_sup_state{state="failed"} == 1
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.path }} of {{ $labels.tree }} is down, and nothing will restart it"
          description: "See: nursery-sup why {{ $labels.path }}"

      - alert: CrashLoop
        expr: nursery_sup_consecutive_failures >= 5
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.path }} of {{ $labels.tree }} has failed {{ $value }} times in a row"
          description: "See: nursery-sup why {{ $labels.path }}"

      - alert: RestartLimitNearlySpent
        expr: nursery_sup_restart_limit_used / nursery_sup_restart_limit >= 0.8
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.path }} of {{ $labels.tree }} is close to giving up"

      - alert: ChildKilled
        expr: increase(nursery_sup_exits_total{cause="killed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.path }} of {{ $labels.tree }} was killed by a signal"
          description: "If nobody sent it, look for the kernel's out-of-memory killer."

      - alert: JobFailed
        expr: increase(nursery_sup_job_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "the job {{ $labels.path }} of {{ $labels.tree }} has failed"

      - alert: JobSkippingRuns
        expr: increase(nursery_sup_job_skipped_total[1h]) > 2
        labels: {severity: warning}
        annotations:
          summary: "the job {{ $labels.path }} of {{ $labels.tree }} outlasts its schedule"

      - alert: WorkerErrors
        expr: rate(nursery_sup_worker_errors_total[5m]) / rate(nursery_sup_worker_calls_total[5m]) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.path }} fail"
