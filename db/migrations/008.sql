-- The winner's variant, where a short search left this one early. See Search in db/results/records.h.
ALTER TABLE searches ADD COLUMN outrun_by TEXT NOT NULL DEFAULT '';
