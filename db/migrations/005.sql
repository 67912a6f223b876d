ALTER TABLE settings RENAME TO tuning_keys;
ALTER TABLE trials RENAME COLUMN setting_id TO key_id;
ALTER TABLE floors RENAME COLUMN setting_id TO key_id;
ALTER TABLE pins RENAME COLUMN setting_id TO key_id;
DROP INDEX settings_by_family;
DROP INDEX trials_by_setting;
CREATE INDEX keys_by_family ON tuning_keys (family, gpu_id, cache);
CREATE INDEX trials_by_key ON trials (key_id, created_us);

-- The earlier rows were fingerprints of sources that have changed since, so they could match no search.
-- See Search in db/results/records.h for the columns.
DROP TABLE searches;
CREATE TABLE searches (
  id TEXT NOT NULL PRIMARY KEY,
  key_id INTEGER NOT NULL REFERENCES tuning_keys,
  variant TEXT NOT NULL,
  first_hash TEXT NOT NULL,
  configs_hash TEXT NOT NULL,
  parameter_values TEXT NOT NULL,
  max_candidates INTEGER NOT NULL,
  budget_seconds REAL NOT NULL,
  exhaustive INTEGER NOT NULL,
  max_workspace_bytes INTEGER NOT NULL,
  deterministic INTEGER NOT NULL,
  reach TEXT NOT NULL,
  disturbed INTEGER NOT NULL,
  verification INTEGER NOT NULL,
  created_us INTEGER NOT NULL
);
CREATE INDEX searches_by_key ON searches (key_id);
