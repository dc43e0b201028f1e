"""The statements by which DuckDB and PostgreSQL write rows."""

from starvault import sql
from starvault.model.table import Columns, Table
from starvault.sql.query import inlined


def insert(table: Table, relation: str) -> str:
    order = f" ORDER BY {sql.names(table.cluster_by)}" if table.cluster_by else ""
    columns = sql.names(table.columns)
    return f"INSERT INTO {table} ({columns}) " + inlined(f"SELECT {columns} FROM {relation} s{order}")


def update(table: Table, relation: str, columns: Columns) -> str:
    values = sql.listed(f"{sql.quote(column)} = {sql.quote(column, 's')}" for column in columns)
    return inlined(f"UPDATE {table} t SET {values} FROM {relation} s WHERE {sql.equal(table.key, 't', 's')}")


def delete(table: Table, relation: str, by: Columns) -> str:
    return inlined(f"DELETE FROM {table} t WHERE {sql.among(by, 't', relation)}")
