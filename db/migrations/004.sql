-- Why a trial is only a baseline, and which version of verification judged it. See db/results/retirement.cpp.
ALTER TABLE trials ADD COLUMN flaw TEXT NOT NULL DEFAULT '';
ALTER TABLE trials ADD COLUMN verification INTEGER NOT NULL DEFAULT 1;

-- One row: the version of verification whose retirements the winners in `settings` respect.
CREATE TABLE ranked_under (verification INTEGER NOT NULL);
INSERT INTO ranked_under VALUES (1);

DROP VIEW all_trials;
CREATE VIEW all_trials AS
SELECT t.id, s.spec, g.name AS device, g.compute_capability, g.sm_count, s.cache,
       t.variant, t.config, t.size_generic, t.status, t.detail,
       t.timer, t.time_us, t.spread, t.samples, t.bare_us, t.disturbed,
       t.workspace_bytes, t.deterministic, t.spreads_nan, t.registers, t.shared_bytes, t.occupancy,
       t.plan_hash IS NOT NULL AS finalist, t.hash,
       datetime(t.created_us / 1000000, 'unixepoch') AS created, t.flaw, t.verification
FROM trials t JOIN settings s ON s.id = t.setting_id JOIN gpus g ON g.id = s.gpu_id;
