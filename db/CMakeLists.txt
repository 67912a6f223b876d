convtune_library(db PUBLIC convtune_ops PRIVATE static::sqlite)
