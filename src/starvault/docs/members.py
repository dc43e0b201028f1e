"""Picks a member whose history is worth a look, and lays its versions on a time axis."""

import datetime as dt
from dataclasses import dataclass
from typing import Any

from starvault import sql
from starvault.docs.figures import Record, records
from starvault.engines import Engine
from starvault.runner.lineage import Lineage

MOST_MEMBERS = 3
MOST_VERSIONS = 12
MOST_COLUMNS = 4
SEARCHED_ROWS = 5000


@dataclass
class Version:
    row: Record
    changed: set[str]
    left: float
    width: float


@dataclass
class Member:
    entry: Lineage
    key: Record
    columns: list[str]
    versions: list[Version]


def sample_members(engine: Engine, entries: list[Lineage]) -> list[Member]:
    """One member each of the first dimensions that keep versions or, failing those, of the first satellites."""
    versioned = [entry for entry in entries if {2, 6} & set(entry.scd.values())]
    chosen = [entry for entry in versioned if entry.kind == "dimension"] or versioned
    found = [member for entry in chosen[: 3 * MOST_MEMBERS] if (member := _member(engine, entry))]
    changing = [member for member in found if len(member.versions) > 1]
    return sorted(changing, key=lambda member: -len(member.versions))[:MOST_MEMBERS] or found[:1]


def _member(engine: Engine, entry: Lineage) -> Member | None:
    key, table = sql.names(entry.key), entry.table
    named = sql.all_of(f"{sql.quote(column)} IS NOT NULL" for column in entry.key)
    some = f"SELECT {key} FROM {table} WHERE {named} ORDER BY is_current, {key} LIMIT {SEARCHED_ROWS}"
    one = f"(SELECT {key} FROM ({some}) s GROUP BY {key} ORDER BY count(*) DESC, {key} LIMIT 1)"
    own = f"{table} t WHERE {sql.among(entry.key, 't', one)} ORDER BY valid_from DESC LIMIT {MOST_VERSIONS}"
    if not (rows := records(engine, [name for name in table.columns if name[0] != "_"], own)[::-1]):
        return None
    attributes = [name for name in rows[0] if name in entry.scd]
    attributes.sort(key=lambda name: (all(row[name] == rows[0][name] for row in rows), entry.scd[name] not in (2, 6)))
    times = [row[end] for row in rows for end in ("valid_from", "valid_to")]
    versions = []
    for before, row in zip([rows[0], *rows], rows, strict=False):
        left, right = _place(row["valid_from"], times), _place(row["valid_to"], times)
        versions.append(Version(row, {name for name in attributes if row[name] != before[name]}, left, right - left))
    return Member(entry, {name: rows[0][name] for name in entry.key}, attributes[:MOST_COLUMNS], versions)


def _place(time: dt.datetime, times: list[Any]) -> float:
    if not sql.MIN_TIME < time < sql.MAX_TIME:
        return 0 if time <= sql.MIN_TIME else 100
    finite = [other for other in times if sql.MIN_TIME < other < sql.MAX_TIME]
    margin = max(200 / len(times), 12)  # in percent: the room for a row that has no start or no end
    start = margin if min(times) <= sql.MIN_TIME else 0
    end = 100 - margin if max(times) >= sql.MAX_TIME else 100
    span = max(finite) - min(finite)
    return float(start + (end - start) * (time - min(finite)) / span) if span else 50 if start else 0
