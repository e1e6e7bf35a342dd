# These need recording.rules.yml. The thresholds are starting points.
# A description gives its report a fixed start, so that the line still works the next morning.
groups:
  - name: observer.workloads
    rules:
      # A service that is always this busy is not in a storm. One with no past counts as quiet.
      - alert: ObserverSpawnStorm
        expr: |
          instance_service:observer_command_starts:rate5m > 100
          unless
          instance_service:observer_command_starts:rate5m
            < 3 * avg_over_time(instance_service:observer_command_starts:rate5m[1d] offset 1h)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.service_name }} on {{ $labels.instance }} starts
            {{ printf "%.0f" $value }} processes a second
          description: >-
            To see which commands, and since when:
            `observer report --connect {{ $labels.instance }}
            --since @{{ query "time() - 1800" | first | value | printf "%.0f" }}`

      # The commands left out give their answer as an exit status.
      - alert: ObserverCommandFailing
        expr: |
          instance_command:observer_command_failures_per_exit:ratio_rate5m{
            cmd!~"other|false|test|\\[|expr|[efpz]?grep|rg|cmp|diff|pidof|pkill|which|mountpoint",
            subcmd!~"is-(active|enabled|failed)"
          } > 0.5
          and
          instance_command:observer_command_failures:rate5m > 3 / 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.cmd }}{{ with $labels.subcmd }} {{ . }}{{ end }} fails
            {{ humanizePercentage $value }} of the time in {{ $labels.service_name }} on
            {{ $labels.instance }}
          description: >-
            `observer events --failed` shows each failure with its parent. For the whole picture:
            `observer report --connect {{ $labels.instance }}
            --since @{{ query "time() - 1800" | first | value | printf "%.0f" }}`

      - alert: ObserverCommandOOMKilled
        expr: |
          sum by (job, instance, service_name, k8s_namespace, k8s_container, cmd)
            (increase(observer_command_exits_total{outcome="oom"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.cmd }} in {{ $labels.service_name }} on {{ $labels.instance }} was killed
            for want of memory
          description: >-
            To see the process, and what had grown:
            `observer report --connect {{ $labels.instance }}
            --since @{{ query "time() - 1800" | first | value | printf "%.0f" }}`

      - alert: ObserverServiceThrottled
        expr: rate(observer_service_cpu_throttled_seconds_total[5m]) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.service_name }} on {{ $labels.instance }} is held back by its CPU limit for
            {{ printf "%.2f" $value }} s each second
          description: >-
            Raise the limit, or find what has grown:
            `observer report --connect {{ $labels.instance }}
            --since @{{ query "time() - 1800" | first | value | printf "%.0f" }}`

      # It waits for longer than it runs, and not for its limit. The host's busiest service is left
      # out: it waits for its own threads.
      - alert: ObserverServiceStarved
        expr: |
          (instance_service:observer_command_cpu_wait_seconds:rate5m > 0.25)
            > instance_service:observer_command_cpu_seconds:rate5m
          unless
          instance_service:observer_service_cpu_throttled_seconds:rate5m > 0.05
          unless
          topk by (job, instance) (1, instance_service:observer_command_cpu_seconds:rate5m > 0.25)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.service_name }} on {{ $labels.instance }} waits for a CPU for
            {{ printf "%.2f" $value }} s each second
          description: >-
            To see who takes it:
            `observer report --connect {{ $labels.instance }}
            --since @{{ query "time() - 1800" | first | value | printf "%.0f" }}`

      - alert: ObserverServiceMemoryNearLimit
        expr: observer_service_memory_worst_ratio > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.service_name }} on {{ $labels.instance }} uses
            {{ humanizePercentage $value }} of its memory limit
          description: >-
            Idle cache is not counted. Raise the limit before a kill, or find what has grown:
            `observer report --connect {{ $labels.instance }}
            --since @{{ query "time() - 1800" | first | value | printf "%.0f" }}`

      - alert: ObserverHostPressure
        expr: |
          instance_resource:observer_host_pressure:ratio_rate5m{resource="cpu"} > 0.8
          or
          instance_resource:observer_host_pressure:ratio_rate5m{resource="memory"} > 0.1
          or
          instance_resource:observer_host_pressure:ratio_rate5m{resource="io"} > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Tasks on {{ $labels.instance }} wait for {{ $labels.resource }}
            {{ humanizePercentage $value }} of the time
          description: >-
            To see the cause, and who waits:
            `observer report --connect {{ $labels.instance }}
            --since @{{ query "time() - 1800" | first | value | printf "%.0f" }}`

      - alert: ObserverServicePressure
        expr: instance_service_resource:observer_service_pressure:ratio_rate5m > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.service_name }} on {{ $labels.instance }} is stalled on
            {{ $labels.resource }} {{ humanizePercentage $value }} of the time
          description: >-
            To see why:
            `observer report --connect {{ $labels.instance }}
            --since @{{ query "time() - 1800" | first | value | printf "%.0f" }}`

      # A kill for want of memory has its own alert.
      - alert: ObserverIncident
        expr: increase(observer_incidents_total{resource!="oom"}[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: An incident of {{ $labels.resource }} pressure has begun on {{ $labels.instance }}
          description: >-
            To see its culprit and its victims:
            `observer report --connect {{ $labels.instance }}
            --since @{{ query "time() - 1800" | first | value | printf "%.0f" }}`

  - name: observer.itself
    rules:
      # Left out: very long command lines and skipped hooks, which ordinary work brings about.
      - alert: ObserverEventsLost
        expr: increase(observer_events_lost_total{reason!~".*_(truncated|missed)"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The observer on {{ $labels.instance }} is losing detail ({{ $labels.reason }})
          description: >-
            Totals are still right. For ring_full, raise --ring-size; for process_map_full,
            --max-processes.

      # Some label sets are held in reserve, so `other` comes into use below the limit.
      - alert: ObserverSeriesLimit
        expr: |
          observer_label_sets >= 0.75 * observer_label_sets_limit
          and on (job, instance)
          rate(observer_command_real_seconds_total{cmd="other"}[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The observer on {{ $labels.instance }} is counting commands as "other"
          description: Totals are still right. Raise `max` under [series], or drop a [[label]].

      # Left out: pressure, which is down for good on a kernel without PSI.
      - alert: ObserverCollectorDown
        expr: observer_collector_up{collector!="pressure"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The observer on {{ $labels.instance }} has trouble with {{ $labels.collector }}
          description: Its log gives the cause.

      # Whatever the job is called.
      - alert: ObserverDown
        expr: up == 0 and on (job, instance) last_over_time(observer_build_info[1d])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The observer on {{ $labels.instance }} cannot be scraped
          description: "If it does not start, `observer doctor` says why."
