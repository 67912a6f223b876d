-- Whether all launches of a trial's Plan may overlap the kernel before. See db/results/ranking.h.
-- No earlier row has it set, so the stored winners stay right.
ALTER TABLE trials ADD COLUMN overlaps INTEGER NOT NULL DEFAULT 0;
