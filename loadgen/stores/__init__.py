"""A store is what stands behind a service: a database, a cache or the upstream. Each kind has a folder here."""
