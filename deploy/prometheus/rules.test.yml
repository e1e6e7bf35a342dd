# promtool test rules rules.test.yml
#
# Each case has what must fire beside near misses that must not. Samples are a minute apart.
# The clock starts at 0, so a report may start before that.
rule_files: [recording.rules.yml, alerts.rules.yml]
group_eval_order: [observer.usage, observer.pressure, observer.workloads, observer.itself]

tests:
  - name: CPU is summed over modes and added labels, and survives a restart
    interval: 1m
    input_series:
      - series: observer_command_cpu_seconds_total{instance="a", service_name="gitaly", cmd="git", mode="user", grpc_method="x"}
        values: 0+60x20
      - series: observer_command_cpu_seconds_total{instance="a", service_name="gitaly", cmd="git", mode="system", grpc_method="y"}
        values: 0+30x20
      - series: observer_command_cpu_seconds_total{instance="b", service_name="gitaly", cmd="git", mode="user"}
        values: 0+120x17 120+120x2
    promql_expr_test:
      - expr: instance_service:observer_command_cpu_seconds:rate5m + 0
        eval_time: 20m
        exp_samples:
          - {labels: '{instance="a", service_name="gitaly"}', value: 1.5}
          - {labels: '{instance="b", service_name="gitaly"}', value: 2}
      - expr: command:observer_command_cpu_seconds:rate5m + 0
        eval_time: 20m
        exp_samples:
          - {labels: '{service_name="gitaly", cmd="git"}', value: 3.5}

  - name: a spawn storm
    interval: 1m
    input_series:
      - series: observer_command_starts_total{instance="a", service_name="stormy", cmd="sh"}
        values: 0+60x120 7200+4500x20 97200+60x20
      - series: observer_command_starts_total{instance="a", service_name="stormy", cmd="git"}
        values: 0x120 0+4500x20 90000x20
      - series: observer_command_starts_total{instance="a", service_name="always-busy", cmd="cc"}
        values: 0+12000x162
      - series: observer_command_starts_total{instance="a", service_name="small", cmd="sh"}
        values: 0x120 0+3000x41
    alert_rule_test:
      - {alertname: ObserverSpawnStorm, eval_time: 126m}
      - alertname: ObserverSpawnStorm
        eval_time: 135m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, service_name: stormy}
            exp_annotations:
              summary: stormy on a starts 150 processes a second
              description: >-
                To see which commands, and since when:
                `observer report --connect a --since @6300`
      - {alertname: ObserverSpawnStorm, eval_time: 150m}

  - name: a failing command
    interval: 1m
    input_series:
      - series: observer_command_exits_total{instance="a", service_name="s", cmd="git", subcmd="fetch", outcome="success"}
        values: 0+15x30
      - series: observer_command_exits_total{instance="a", service_name="s", cmd="git", subcmd="fetch", outcome="error"}
        values: 0+30x30
      - series: observer_command_exits_total{instance="a", service_name="s", cmd="git", subcmd="fetch", outcome="signal"}
        values: 0+15x30
      - series: observer_command_exits_total{instance="a", service_name="s", cmd="git", subcmd="log", outcome="success"}
        values: 0+600x30
      - series: observer_command_exits_total{instance="a", service_name="s", cmd="git", subcmd="log", outcome="error"}
        values: 0+60x30
      - series: observer_command_exits_total{instance="a", service_name="s", cmd="grep", outcome="error"}
        values: 0+60x30
      - series: observer_command_exits_total{instance="a", service_name="s", cmd="[", outcome="error"}
        values: 0+60x30
      - series: observer_command_exits_total{instance="a", service_name="s", cmd="rare", outcome="error"}
        values: 0+1x30
    alert_rule_test:
      - {alertname: ObserverCommandFailing, eval_time: 9m}
      - alertname: ObserverCommandFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, service_name: s, cmd: git, subcmd: fetch}
            exp_annotations:
              summary: git fetch fails 75% of the time in s on a
              description: >-
                `observer events --failed` shows each failure with its parent. For the whole picture:
                `observer report --connect a --since @-600`

  - name: one kill for want of memory
    interval: 1m
    input_series:
      - series: observer_command_exits_total{instance="a", service_name="s", cmd="ruby", outcome="oom"}
        values: 0x5 1x30
      - series: observer_command_exits_total{instance="a", service_name="s", cmd="sleep", outcome="signal"}
        values: 0x5 1x30
    alert_rule_test:
      - alertname: ObserverCommandOOMKilled
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, service_name: s, cmd: ruby}
            exp_annotations:
              summary: ruby in s on a was killed for want of memory
              description: >-
                To see the process, and what had grown:
                `observer report --connect a --since @-1380`
      - {alertname: ObserverCommandOOMKilled, eval_time: 20m}

  - name: a throttled service and a starved one, beside the hog
    interval: 1m
    input_series:
      - {series: 'observer_command_cpu_seconds_total{instance="a", service_name="hog"}', values: 0+48x30}
      - {series: 'observer_command_cpu_wait_seconds_total{instance="a", service_name="hog"}', values: 0+192x30}
      - {series: 'observer_command_cpu_seconds_total{instance="a", service_name="victim"}', values: 0+12x30}
      - {series: 'observer_command_cpu_wait_seconds_total{instance="a", service_name="victim"}', values: 0+48x30}
      - {series: 'observer_command_cpu_seconds_total{instance="a", service_name="capped"}', values: 0+12x30}
      - {series: 'observer_command_cpu_wait_seconds_total{instance="a", service_name="capped"}', values: 0+48x30}
      - {series: 'observer_command_cpu_seconds_total{instance="a", service_name="ruled"}', values: 0+12x30}
      - {series: 'observer_command_cpu_wait_seconds_total{instance="a", service_name="ruled"}', values: 0+48x30}
      - {series: 'observer_command_cpu_seconds_total{instance="a", service_name="busy"}', values: 0+30x30}
      - {series: 'observer_command_cpu_wait_seconds_total{instance="a", service_name="busy"}', values: 0+20x30}
      - {series: 'observer_command_cpu_seconds_total{instance="a", service_name="idle"}', values: 0+1x30}
      - {series: 'observer_command_cpu_wait_seconds_total{instance="a", service_name="idle"}', values: 0+3x30}
      - {series: 'observer_service_cpu_throttled_seconds_total{instance="a", service_name="capped"}', values: 0+45x30}
      - {series: 'observer_service_cpu_throttled_seconds_total{instance="a", service_name="unit"}', values: 0+12x30}
      - {series: 'observer_service_cpu_throttled_seconds_total{instance="a", service_name="victim"}', values: 0x30}
      - {series: 'observer_service_runs_in{instance="a", service_name="ruled", cgroup_service_name="unit"}', values: 1x30}
    alert_rule_test:
      - {alertname: ObserverServiceStarved, eval_time: 14m}
      - alertname: ObserverServiceStarved
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, service_name: victim}
            exp_annotations:
              summary: victim on a waits for a CPU for 0.80 s each second
              description: >-
                To see who takes it:
                `observer report --connect a --since @-300`
      - alertname: ObserverServiceThrottled
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, service_name: capped}
            exp_annotations:
              summary: capped on a is held back by its CPU limit for 0.75 s each second
              description: >-
                Raise the limit, or find what has grown:
                `observer report --connect a --since @-300`

  - name: memory near its limit
    interval: 1m
    input_series:
      - {series: 'observer_service_memory_worst_ratio{instance="a", service_name="full"}', values: 0.95x30}
      - {series: 'observer_service_memory_worst_ratio{instance="a", service_name="roomy"}', values: 0.85x30}
      - {series: 'observer_service_memory_worst_ratio{instance="a", service_name="only-a-spike"}', values: 0.5x14 0.99x15}
    alert_rule_test:
      - alertname: ObserverServiceMemoryNearLimit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, service_name: full}
            exp_annotations:
              summary: full on a uses 95% of its memory limit
              description: >-
                Idle cache is not counted. Raise the limit before a kill, or find what has grown:
                `observer report --connect a --since @-600`

  - name: sustained pressure on a host
    interval: 1m
    input_series:
      - series: observer_host_pressure_memory_stalled_seconds_total{instance="a"}
        values: 0+12x30
      - series: observer_host_pressure_cpu_waiting_seconds_total{instance="a"}
        values: 0+30x30
      - series: observer_host_pressure_io_stalled_seconds_total{instance="only-a-spike"}
        values: 0x10 0+60x5 300x15
    alert_rule_test:
      - {alertname: ObserverHostPressure, eval_time: 14m}
      - alertname: ObserverHostPressure
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, resource: memory}
            exp_annotations:
              summary: Tasks on a wait for memory 20% of the time
              description: >-
                To see the cause, and who waits:
                `observer report --connect a --since @-600`

  - name: sustained pressure on a service, by cgroup
    interval: 1m
    input_series:
      - series: observer_service_pressure_cpu_stalled_seconds_total{instance="a", service_name="throttled"}
        values: 0+60x30
      - series: observer_service_cgroups{instance="a", service_name="throttled"}
        values: 2x30
      - series: observer_service_pressure_io_stalled_seconds_total{instance="a", service_name="wide"}
        values: 0+60x30
      - series: observer_service_cgroups{instance="a", service_name="wide"}
        values: 10x30
      - series: observer_service_pressure_memory_stalled_seconds_total{instance="a", service_name="brief"}
        values: 0+1x30
      - series: observer_service_cgroups{instance="a", service_name="brief"}
        values: 0x30
    alert_rule_test:
      - alertname: ObserverServicePressure
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, service_name: throttled, resource: cpu}
            exp_annotations:
              summary: throttled on a is stalled on cpu 50% of the time
              description: >-
                To see why:
                `observer report --connect a --since @-300`

  - name: an incident
    interval: 1m
    input_series:
      - {series: 'observer_incidents_total{instance="a", resource="io"}', values: 0x35 1x30}
      - {series: 'observer_incidents_total{instance="a", resource="oom"}', values: 0x35 1x30}
      - {series: 'observer_incidents_total{instance="long-ago", resource="cpu"}', values: 3x65}
    alert_rule_test:
      - alertname: ObserverIncident
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, resource: io}
            exp_annotations:
              summary: An incident of io pressure has begun on a
              description: >-
                To see its culprit and its victims:
                `observer report --connect a --since @600`
      - {alertname: ObserverIncident, eval_time: 50m}

  - name: lost events
    interval: 1m
    input_series:
      - series: observer_events_lost_total{instance="a", reason="ring_full"}
        values: 0x5 40x30
      - series: observer_events_lost_total{instance="a", reason="final_missed"}
        values: 0+9x35
      - series: observer_events_lost_total{instance="a", reason="arguments_truncated"}
        values: 0+9x35
    alert_rule_test:
      - alertname: ObserverEventsLost
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, reason: ring_full}
            exp_annotations:
              summary: The observer on a is losing detail (ring_full)
              description: >-
                Totals are still right. For ring_full, raise --ring-size; for process_map_full,
                --max-processes.
      - {alertname: ObserverEventsLost, eval_time: 20m}

  - name: the series limit
    interval: 1m
    input_series:
      - {series: 'observer_label_sets{instance="full"}', values: 400x30}
      - {series: 'observer_label_sets_limit{instance="full"}', values: 500x30}
      - {series: 'observer_command_real_seconds_total{instance="full", cmd="other"}', values: 0+1x30}
      - {series: 'observer_label_sets{instance="nearly"}', values: 390x30}
      - {series: 'observer_label_sets_limit{instance="nearly"}', values: 500x30}
      - {series: 'observer_label_sets{instance="namesake"}', values: 20x30}
      - {series: 'observer_label_sets_limit{instance="namesake"}', values: 500x30}
      - {series: 'observer_command_real_seconds_total{instance="namesake", cmd="other"}', values: 0+1x30}
    alert_rule_test:
      - alertname: ObserverSeriesLimit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, instance: full}
            exp_annotations:
              summary: The observer on full is counting commands as "other"
              description: Totals are still right. Raise `max` under [series], or drop a [[label]].

  - name: an observer in trouble
    interval: 1m
    input_series:
      - {series: 'observer_collector_up{instance="a", collector="config"}', values: 0x30}
      - {series: 'observer_collector_up{instance="a", collector="pressure"}', values: 0x30}
      - {series: 'observer_collector_up{instance="a", collector="sweep"}', values: 1x30}
      - {series: 'up{job="any", instance="b"}', values: 1x5 0x25}
      - {series: 'observer_build_info{job="any", instance="b"}', values: 1x5 stale}
      - {series: 'up{job="node", instance="b"}', values: 1x5 0x25}
    alert_rule_test:
      - alertname: ObserverCollectorDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, collector: config}
            exp_annotations:
              summary: The observer on a has trouble with config
              description: Its log gives the cause.
      - alertname: ObserverDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: any, instance: b}
            exp_annotations:
              summary: The observer on b cannot be scraped
              description: "If it does not start, `observer doctor` says why."
