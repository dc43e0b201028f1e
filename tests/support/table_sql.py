"""Compares the SQL that starvault shows for a table with the table."""

from collections import Counter

from starvault import sql
from starvault.audit.state import State
from starvault.commands.migration import Migration
from starvault.commands.project import Project
from starvault.docs.table_sql import every_table_sql

AUDIT_COLUMNS = {"loaded_at", "inserted_run_id", "updated_run_id"}


def assert_sql_gives_stored_rows(model_file, address):
    """For every table. Gives their labels."""
    project = Project(model_file, address=address)
    with project.open(write=False) as engine:
        model = Migration(project, State(engine)).model
        queries = every_table_sql(project, model)
        assert queries.keys() == model.owners().keys()
        for label, query in queries.items():
            table, result = model.owners()[label].table, engine.query(query)
            derived = Counter(map(repr, result.rows))
            assert engine.for_console(query, lambda label: None) == query, label  # no name is left to starvault
            surrogate = table.key if len(table.key) == 1 and table.columns[table.key[0]] == "integer" else ()
            assert set(table.columns) - set(result.columns) <= {*AUDIT_COLUMNS, *surrogate}, label
            stored = Counter(map(repr, engine.query(f"SELECT {sql.names(result.columns)} FROM {table}").rows))
            assert derived == stored, label
    return list(queries)
