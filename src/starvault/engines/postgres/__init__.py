"""PostgreSQL 15 and later: a load is one transaction, under an advisory lock."""

from starvault.engines.postgres.engine import Postgres

__all__ = ["Postgres"]
