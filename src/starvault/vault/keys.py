"""Adds the keys of hubs and links to rows of a source."""

from starvault import sql
from starvault.model.design import Hub, Link, Reference
from starvault.model.types import Types
from starvault.sql import quote
from starvault.timeline import values
from starvault.timeline.lookups import Rows
from starvault.timeline.run import Run


def hash_column(run: Run, owner: Hub | Link) -> str:
    """The column by which a row of a hub or link is found."""
    return "_hash" if run.model.vault.sequence else owner.hk


def with_hub_key(run: Run, rows: Rows, reference: Reference, column: str) -> Rows:
    """Of a reused key, the member is the one at the row's start."""
    parts = values.parts(run.engine, reference.by, (f"_part_{number}" for number in range(len(reference.by))))
    hashed = _with_hash(run, rows, parts, dict.fromkeys(parts, "text"), column)
    alive = "h._since <= r._valid_from AND r._valid_from < h._until" if reference.hub.reused_after else "TRUE"
    return _numbered(run, hashed, reference.hub, column, alive)


def with_role_keys(run: Run, rows: Rows, link: Link) -> Rows:
    for role, reference in link.roles.items():
        rows = with_hub_key(run, rows, reference, f"_{role}_hk")
    return rows


def with_link_hash(run: Run, rows: Rows, link: Link, column: str) -> Rows:
    """With sequence keys, the rows must have their role keys: those are hashed, as a business key may be reused."""
    event = {name: link.table.columns[name] for name in link.event_key}
    if run.model.vault.sequence:
        return _with_hash(run, rows, {}, {f"_{role}_hk": "integer" for role in link.roles} | event, column)
    by = [part for reference in link.roles.values() for part in reference.by]
    parts = values.parts(run.engine, by, (f"_part_{number}" for number in range(len(by))))
    return _with_hash(run, rows, parts, dict.fromkeys(parts, "text") | event, column)


def with_link_key(run: Run, rows: Rows, link: Link) -> Rows:
    keyed = with_role_keys(run, rows, link) if run.model.vault.sequence else rows
    return _numbered(run, with_link_hash(run, keyed, link, link.hk), link, link.hk, "TRUE")


def _with_hash(run: Run, rows: Rows, parts: dict[str, str], hashed: Types, column: str) -> Rows:
    kept = tuple(name for name in rows.columns if name != column)
    select = f"""(
        SELECT {sql.listed(sql.names(kept), "_valid_from, _valid_to")},
               {values.hash_key(run.engine, hashed)} AS {quote(column)}
        FROM (SELECT {sql.listed("r.*", sql.aliased(parts))} FROM {rows.relation} r) r)"""
    return Rows(select, (*kept, column))


def _numbered(run: Run, rows: Rows, owner: Hub | Link, column: str, alive: str) -> Rows:
    """With sequence keys, exchange the hash in `column` for its number."""
    if not run.model.vault.sequence:
        return rows
    cells = {name: quote(name, "r") for name in (*rows.columns, "_valid_from", "_valid_to")} | {
        column: quote(owner.hk, "h")
    }
    join = f"JOIN {owner.table} h ON h._hash = {quote(column, 'r')} AND {alive}"
    return Rows(f"(SELECT {sql.aliased(cells)} FROM {rows.relation} r {join})", rows.columns)
