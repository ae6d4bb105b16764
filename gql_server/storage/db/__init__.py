"""The connection pool, transactions, paging, migrations and the embedded Postgres."""
