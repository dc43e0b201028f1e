"""PostgreSQL 15 and later: a load is one transaction, under an advisory lock."""
