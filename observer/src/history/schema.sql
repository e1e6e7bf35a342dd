-- Format 1. docs/history-format.md explains it. Most tables have a `key`, which is the id of a
-- period times 524288, plus the id of a label set or a running number.
CREATE TABLE recording(host TEXT, boot_id TEXT, scoped INT, observer_version TEXT);
CREATE TABLE periods(
  id INTEGER PRIMARY KEY, block INT, is_sum INT, since_ms INT, until_ms INT, monotonic_us INT,
  elapsed_us INT, counts_cpu_wait INT, counts_io_wait INT, cpus INT, busy_us INT, total_us INT,
  left_out INT, losses TEXT,
  cpu_waiting_us INT, cpu_stalled_us INT, memory_waiting_us INT, memory_stalled_us INT,
  io_waiting_us INT, io_stalled_us INT, irq_stalled_us INT);
CREATE TABLE names(id INTEGER PRIMARY KEY, text TEXT);
CREATE TABLE label_sets(
  id INTEGER PRIMARY KEY, service_name TEXT, k8s_namespace TEXT, k8s_container TEXT, cmd TEXT,
  subcmd TEXT, labels TEXT, runs_in TEXT);
CREATE TABLE usage(
  key INTEGER PRIMARY KEY, ended_cpu_us INT, lifetime_us INT, running INT, threads INT,
  resident_kib INT, max_rss_kib INT, starts INT, successes INT, user_us INT, system_us INT,
  real_us INT, cpu_wait_us INT, minor_faults INT, voluntary_switches INT, involuntary_switches INT);
CREATE TABLE rare_usage(
  key INTEGER PRIMARY KEY, blocked_threads INT, open_files INT, open_files_worst_ratio REAL,
  swapped_kib INT, proportional_kib INT, errors INT, signal_exits INT, oom_kills INT,
  io_wait_us INT, major_faults INT, signals INT, read_blocks INT, written_blocks INT);
CREATE TABLE service_usage(
  key INTEGER PRIMARY KEY, cgroups INT, throttled_us INT, cpu_limit_millicores INT, memory_kib INT,
  memory_limit_kib INT, memory_worst_permille INT,
  cpu_waiting_us INT, cpu_stalled_us INT, memory_waiting_us INT, memory_stalled_us INT,
  io_waiting_us INT, io_stalled_us INT, irq_stalled_us INT);
CREATE TABLE field_totals(
  key INTEGER PRIMARY KEY, field INT, cpu_us INT, cpu_error_us INT, io_bytes INT, io_error_bytes INT);
CREATE TABLE field_weights(
  key INTEGER PRIMARY KEY, field INT, value INT, label_set INT, cpu_us INT, io_bytes INT);
CREATE TABLE kept_processes(
  key INTEGER PRIMARY KEY, label_set INT, pid INT, ppid INT, uid INT, user INT, parent_cmd INT,
  fields INT, correlation_id TEXT, args TEXT, start_us INT, status INT, oom INT,
  interval_cpu_us INT, memory_kib INT, user_us INT, system_us INT, real_us INT, cpu_wait_us INT,
  minor_faults INT, voluntary_switches INT, involuntary_switches INT, io_wait_us INT,
  major_faults INT, signals INT, read_blocks INT, written_blocks INT);
CREATE TABLE kept_requests(
  key INTEGER PRIMARY KEY, label_set INT, time_ms INT, correlation_id TEXT, fields INT,
  heaviest INT, partial INT, max_rss_kib INT, starts INT, successes INT, user_us INT,
  system_us INT, real_us INT, cpu_wait_us INT, minor_faults INT, voluntary_switches INT,
  involuntary_switches INT, errors INT, signal_exits INT, oom_kills INT, io_wait_us INT,
  major_faults INT, signals INT, read_blocks INT, written_blocks INT);
CREATE TABLE incidents(
  id INTEGER PRIMARY KEY, resource TEXT, since_ms INT, until_ms INT, details TEXT);

CREATE VIEW intervals AS
  SELECT datetime(since_ms / 1000, 'unixepoch') AS time, * FROM periods WHERE NOT is_sum;
CREATE VIEW commands AS
  SELECT time, service_name, k8s_namespace, k8s_container, cmd, subcmd, labels,
    (user_us + system_us) / 1e6 AS cpu_seconds, usage.*, rare_usage.*
  FROM usage LEFT JOIN rare_usage USING (key) JOIN intervals ON intervals.id = key >> 19
  JOIN label_sets ON label_sets.id = key & 524287;
CREATE VIEW services AS
  SELECT time, service_name, k8s_namespace, k8s_container, service_usage.*
  FROM service_usage JOIN intervals ON intervals.id = key >> 19
  JOIN label_sets ON label_sets.id = key & 524287;
CREATE VIEW processes AS
  SELECT strftime('%Y-%m-%d %H:%M:%f', (start_us + real_us) / 1e6, 'unixepoch') AS time,
    service_name, cmd, subcmd, pid, ppid, uid, u.text AS user, p.text AS parent_cmd,
    f.text AS fields, correlation_id, args, iif(status & 127, NULL, status >> 8) AS exit_code,
    nullif(status & 127, 0) AS signal, oom, (user_us + system_us) / 1e6 AS cpu_seconds,
    real_us / 1e6 AS real_seconds, memory_kib
  FROM kept_processes AS k JOIN label_sets ON label_sets.id = label_set
  LEFT JOIN names AS u ON u.id = k.user LEFT JOIN names AS p ON p.id = k.parent_cmd
  LEFT JOIN names AS f ON f.id = k.fields;
CREATE VIEW requests AS
  SELECT datetime(time_ms / 1000, 'unixepoch') AS time, service_name, correlation_id,
    f.text AS fields, h.text AS heaviest, (user_us + system_us) / 1e6 AS cpu_seconds,
    starts AS processes, errors + signal_exits + oom_kills AS failed
  FROM kept_requests AS k JOIN label_sets ON label_sets.id = label_set
  LEFT JOIN names AS f ON f.id = k.fields LEFT JOIN names AS h ON h.id = k.heaviest;
CREATE VIEW field_values AS
  SELECT time, f.text AS field, v.text AS value, cpu_us / 1e6 AS cpu_seconds, io_bytes
  FROM field_weights AS w JOIN intervals ON intervals.id = key >> 19
  JOIN names AS f ON f.id = w.field JOIN names AS v ON v.id = w.value WHERE label_set IS NULL;
