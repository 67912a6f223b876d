-- Plans are mostly cubins, which zlib shrinks to about a quarter. NULL means that `bytes` is not compressed.
-- The hash is always that of the Plan itself.
ALTER TABLE plans ADD COLUMN inflated_size INTEGER;
