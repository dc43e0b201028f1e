"""The mart as its readers see it. A view's columns are found on no rows, so that needs no warehouse."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress

from starvault import sql
from starvault.audit import tables as audit
from starvault.engines.local import LocalDuckDB
from starvault.errors import EngineError, ModelError, suggestion
from starvault.model.table import Table
from starvault.model.types import Types, from_duckdb, in_duckdb


def shown(columns: Types) -> Types:
    """Without the columns that starvault keeps for itself."""
    return {name: kind for name, kind in columns.items() if not name.startswith("_")}


def chosen(names: Sequence[str], known: list[str]) -> list[str]:
    wanted = [name.removeprefix("mart.") for name in names]
    for name in wanted:
        if name not in known:
            hint = suggestion(name, known) or "Add a dimension or a fact to the model."
            raise ModelError(f"The mart has no table `{name}`. {hint}")
    return list(dict.fromkeys(wanted)) or known


def view_tables(views: Mapping[str, str], tables: Iterable[Table]) -> dict[str, Table]:
    """By label. A view that DuckDB cannot bind has no columns, and a type that starvault lacks is text."""
    found = {f"mart.{name}": Table("mart", name, {}) for name in views}
    if not views:
        return found
    with closing(LocalDuckDB()) as local:
        local.rows("".join(f"CREATE SCHEMA {schema}; " for schema in ("history", "vault", "mart", "audit")))
        for table in (*tables, *audit.ALL):
            columns = sql.listed(f"{sql.quote(name)} {in_duckdb(kind)}" for name, kind in table.columns.items())
            local.rows(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
        for view in list(found.values()):
            with suppress(EngineError):
                local.rows(f"CREATE VIEW {view} AS {views[view.name]}")
                types = {name: from_duckdb(kind) or "text" for name, kind, *_ in local.rows(f"DESCRIBE {view}")}
                found[view.label] = Table("mart", view.name, types)
    return found


def named_in(query: str, labels: Iterable[str]) -> list[str]:
    bare = query.replace('"', "")
    return [label for label in labels if re.search(rf"(?<!\w){re.escape(label)}(?!\w)", bare, re.IGNORECASE)]
