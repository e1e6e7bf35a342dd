# The alerts rest on these. The dashboard does not.
groups:
  - name: observer.usage
    rules:
      # Cores in use.
      - record: instance_service:observer_command_cpu_seconds:rate5m
        expr: |
          sum by (job, instance, service_name, k8s_namespace, k8s_container)
            (rate(observer_command_cpu_seconds_total[5m]))
      # Threads that wait for a CPU, whether for a limit or for each other.
      - record: instance_service:observer_command_cpu_wait_seconds:rate5m
        expr: |
          sum by (job, instance, service_name, k8s_namespace, k8s_container)
            (rate(observer_command_cpu_wait_seconds_total[5m]))
      # A service that runs in another's cgroups is throttled when they are.
      - record: instance_service:observer_service_cpu_throttled_seconds:rate5m
        expr: |
          sum by (job, instance, service_name, k8s_namespace, k8s_container) (
            rate(observer_service_cpu_throttled_seconds_total[5m])
            or
            observer_service_runs_in
            * on (job, instance, cgroup_service_name, k8s_namespace, k8s_container) group_left
            label_replace(rate(observer_service_cpu_throttled_seconds_total[5m]),
              "cgroup_service_name", "$1", "service_name", "(.*)"))
      # Cores in use by each command, over the whole fleet.
      - record: command:observer_command_cpu_seconds:rate5m
        expr: |
          sum by (job, service_name, k8s_namespace, k8s_container, cmd, subcmd)
            (rate(observer_command_cpu_seconds_total[5m]))
      - record: instance_service:observer_command_starts:rate5m
        expr: |
          sum by (job, instance, service_name, k8s_namespace, k8s_container)
            (rate(observer_command_starts_total[5m]))
      # Only commands that are failing have a series.
      - record: instance_command:observer_command_failures:rate5m
        expr: |
          sum by (job, instance, service_name, k8s_namespace, k8s_container, cmd, subcmd)
            (rate(observer_command_exits_total{outcome!="success"}[5m])) > 0
      - record: instance_command:observer_command_failures_per_exit:ratio_rate5m
        expr: |
          instance_command:observer_command_failures:rate5m
          /
          sum by (job, instance, service_name, k8s_namespace, k8s_container, cmd, subcmd)
            (rate(observer_command_exits_total[5m]))

  # Shares of time, from 0 to 1.
  - name: observer.pressure
    rules:
      # A host has no `stalled` for CPU: some task is always running.
      - record: instance_resource:observer_host_pressure:ratio_rate5m
        labels: {resource: cpu}
        expr: rate(observer_host_pressure_cpu_waiting_seconds_total[5m])
      - record: instance_resource:observer_host_pressure:ratio_rate5m
        labels: {resource: memory}
        expr: rate(observer_host_pressure_memory_stalled_seconds_total[5m])
      - record: instance_resource:observer_host_pressure:ratio_rate5m
        labels: {resource: io}
        expr: rate(observer_host_pressure_io_stalled_seconds_total[5m])
      # The mean over a service's cgroups. Short-lived ones may never be there at a scrape.
      - record: instance_service_resource:observer_service_pressure:ratio_rate5m
        labels: {resource: cpu}
        expr: |
          rate(observer_service_pressure_cpu_stalled_seconds_total[5m])
          / clamp_min(avg_over_time(observer_service_cgroups[5m]), 1)
      - record: instance_service_resource:observer_service_pressure:ratio_rate5m
        labels: {resource: memory}
        expr: |
          rate(observer_service_pressure_memory_stalled_seconds_total[5m])
          / clamp_min(avg_over_time(observer_service_cgroups[5m]), 1)
      - record: instance_service_resource:observer_service_pressure:ratio_rate5m
        labels: {resource: io}
        expr: |
          rate(observer_service_pressure_io_stalled_seconds_total[5m])
          / clamp_min(avg_over_time(observer_service_cgroups[5m]), 1)
