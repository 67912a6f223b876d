-- Schema version 1. A released migration never changes: add the next numbered file instead.
-- The views are the public interface; docs/database.md describes them.

CREATE TABLE gpus (
  id INTEGER PRIMARY KEY,
  name TEXT NOT NULL,
  compute_capability INTEGER NOT NULL,
  sm_count INTEGER NOT NULL,
  UNIQUE (name, compute_capability, sm_count)
);

-- One layer on one GPU model in one cache mode. Integer ids are local to a file.
CREATE TABLE settings (
  id INTEGER PRIMARY KEY,
  spec TEXT NOT NULL,
  gpu_id INTEGER NOT NULL REFERENCES gpus,
  cache TEXT NOT NULL,
  family TEXT NOT NULL,
  -- These three are derived from trials and pins on each write, for the views only.
  winner_id TEXT,
  cudnn_us REAL,
  cudnn_conv_us REAL,
  UNIQUE (spec, gpu_id, cache)
);
CREATE INDEX settings_by_family ON settings (family, gpu_id, cache);

CREATE TABLE plans (
  hash TEXT NOT NULL PRIMARY KEY,
  bytes BLOB NOT NULL
);

CREATE TABLE trials (
  id TEXT NOT NULL PRIMARY KEY,
  setting_id INTEGER NOT NULL REFERENCES settings,
  variant TEXT NOT NULL,
  config TEXT NOT NULL,  -- a JSON object
  size_generic INTEGER NOT NULL,
  hash TEXT NOT NULL,
  status TEXT NOT NULL,
  detail TEXT NOT NULL,
  timer TEXT NOT NULL,
  time_us REAL,
  spread REAL,
  samples INTEGER NOT NULL,
  bare_us REAL,
  disturbed INTEGER NOT NULL,
  workspace_bytes INTEGER NOT NULL,
  deterministic INTEGER NOT NULL,
  spreads_nan INTEGER NOT NULL,
  registers INTEGER NOT NULL,
  shared_bytes INTEGER NOT NULL,
  occupancy REAL,
  plan_hash TEXT,  -- set for finalists
  created_us INTEGER NOT NULL
);
CREATE INDEX trials_by_setting ON trials (setting_id, created_us);

CREATE TABLE searches (
  setting_id INTEGER NOT NULL REFERENCES settings,
  variant TEXT NOT NULL,
  fingerprint TEXT NOT NULL,
  created_us INTEGER NOT NULL,
  PRIMARY KEY (setting_id, variant, fingerprint)
) WITHOUT ROWID;

-- Floors, pins and workloads keep their latest value. Equal times break by value, so merges commute.
CREATE TABLE floors (
  setting_id INTEGER PRIMARY KEY REFERENCES settings,
  floor_us REAL NOT NULL,
  created_us INTEGER NOT NULL
);

CREATE TABLE pins (
  setting_id INTEGER PRIMARY KEY REFERENCES settings,
  variant TEXT NOT NULL,  -- empty after an unpin, which must outlive a merge with an older copy
  config TEXT NOT NULL,
  created_us INTEGER NOT NULL
);

CREATE TABLE workloads (
  name TEXT NOT NULL PRIMARY KEY,
  hash TEXT NOT NULL,
  created_us INTEGER NOT NULL
);

CREATE TABLE layers (
  workload TEXT NOT NULL REFERENCES workloads,
  position INTEGER NOT NULL,
  name TEXT NOT NULL,
  count INTEGER NOT NULL,
  spec TEXT NOT NULL,
  PRIMARY KEY (workload, position)
) WITHOUT ROWID;
CREATE INDEX layers_by_spec ON layers (spec);

CREATE VIEW all_trials AS
SELECT t.id, s.spec, g.name AS device, g.compute_capability, g.sm_count, s.cache,
       t.variant, t.config, t.size_generic, t.status, t.detail,
       t.timer, t.time_us, t.spread, t.samples, t.bare_us, t.disturbed,
       t.workspace_bytes, t.deterministic, t.spreads_nan, t.registers, t.shared_bytes, t.occupancy,
       t.plan_hash IS NOT NULL AS finalist, t.hash,
       datetime(t.created_us / 1000000, 'unixepoch') AS created
FROM trials t JOIN settings s ON s.id = t.setting_id JOIN gpus g ON g.id = s.gpu_id;

CREATE VIEW winners AS
SELECT s.spec, g.name AS device, g.compute_capability, g.sm_count, s.cache,
       t.variant, t.config, t.timer, t.time_us, t.spread, s.cudnn_us, s.cudnn_conv_us, f.floor_us,
       t.workspace_bytes, t.deterministic,
       coalesce(p.variant = t.variant AND p.config = t.config, 0) AS pinned, t.id AS trial_id
FROM settings s JOIN gpus g ON g.id = s.gpu_id JOIN trials t ON t.id = s.winner_id
     LEFT JOIN floors f ON f.setting_id = s.id LEFT JOIN pins p ON p.setting_id = s.id;

CREATE VIEW workload_winners AS
SELECT l.workload, l.position, l.name, l.count, w.*
FROM layers l JOIN winners w ON w.spec = l.spec;
