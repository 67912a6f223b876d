-- Files in different folders can give their workloads one title. Each origin keeps its latest layers, under a
-- name that is the title or starts with it. Origins with equal layers share one workload.
-- A workload without a row here, as in an export, is of unknown origin and has its name for a title.
CREATE TABLE workload_origins (
  title TEXT NOT NULL,
  origin TEXT NOT NULL,
  workload TEXT NOT NULL REFERENCES workloads,
  first_us INTEGER NOT NULL,
  created_us INTEGER NOT NULL,
  PRIMARY KEY (title, origin)
) WITHOUT ROWID;
CREATE INDEX workload_origins_by_workload ON workload_origins (workload);
