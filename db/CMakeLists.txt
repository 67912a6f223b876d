convtune_library(db PUBLIC convtune_ops PRIVATE static::glib static::sqlitecpp static::zlib)
convtune_embed(convtune_db migration_files db/migrations/*.sql)
