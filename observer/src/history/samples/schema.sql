-- Format 1. docs/history-format.md explains it. Ids count from 1 with no gaps.
CREATE TABLE recording(host TEXT, boot_id TEXT, scoped INT, observer_version TEXT);
CREATE TABLE periods(id INTEGER PRIMARY KEY, since_ms INT, until_ms INT, sampled_us INT, tick_ns INT);
CREATE TABLE label_sets(
  id INTEGER PRIMARY KEY, service_name TEXT, k8s_namespace TEXT, k8s_container TEXT, cmd TEXT,
  subcmd TEXT, labels TEXT);
CREATE TABLE files(id INTEGER PRIMARY KEY, path TEXT, build_id TEXT);
CREATE TABLE frames(id INTEGER PRIMARY KEY, name TEXT, kind TEXT, file INT, position INT);
CREATE TABLE nodes(id INTEGER PRIMARY KEY, caller INT, frame INT);
CREATE TABLE samples(key INTEGER PRIMARY KEY, label_set INT, node INT, ticks INT);
