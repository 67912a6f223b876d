-- How long a finalist takes to pack its weights, which counts in training. See db/results/ranking.h.
ALTER TABLE trials ADD COLUMN packing_us REAL;
