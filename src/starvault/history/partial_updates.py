"""Partial updates: a feed's cell that says `unchanged` keeps its key's value from the event before.

The journal holds the values filled in, and `_unchanged` names those columns, so that a late event can fill them anew.
"""

from collections.abc import Sequence

from starvault import sql
from starvault.engines import Engine
from starvault.history import journal
from starvault.history.journal import Revision
from starvault.model import Source
from starvault.model.derivation import UNCHANGED
from starvault.runner import Run
from starvault.runner.values import is_unchanged
from starvault.sql import Query, quote
from starvault.sql.intervals import KeyWindow


def named_unchanged(engine: Engine, source: Source) -> str:
    """`_unchanged` with only the columns that the model names today, and in its order, so that events compare."""
    names = (name for name in source.carried if name in source.origin.columns)
    marks = [f"CASE WHEN {is_unchanged(engine, name)} THEN {engine.string(f'.{name}.')} ELSE '' END" for name in names]
    empty = engine.cast(engine.string(""), "text")
    return f"CASE WHEN {UNCHANGED} IS NULL THEN '' ELSE {' || '.join(marks) or empty} END"


def unchanged_columns(engine: Engine, source: Source, *relations: object) -> list[str]:
    if UNCHANGED not in source.stored:
        return []
    lists = engine.rows(" UNION ".join(f"SELECT DISTINCT {UNCHANGED} FROM {rows} r" for rows in relations))
    named = {name for (listed,) in lists if listed for name in listed.split(".")}
    return [name for name in source.carried if name in named]


def with_carried_values(engine: Engine, events: str, window: KeyWindow, carried: Sequence[str]) -> str:
    """The events with a further column for each `carried` one, which `carried_values` names.

    It has the value of the latest event that gave one. After a deletion there is none.
    """
    if not carried:
        return events
    numbered = Query(
        "numbered_events",
        f"""SELECT e.*, {window.place()} AS _number,
                   coalesce({window.previous("_is_deletion")}, TRUE) AS _begins
            FROM {events} e""",
    )
    in_order, sources, filled = KeyWindow(window.key, "_number"), {}, {}
    for number, name in enumerate(carried):
        gives_value = f"CASE WHEN _begins OR NOT {is_unchanged(engine, name)} THEN _number END"
        sources[f"_given_{number}"] = in_order.highest_so_far(gives_value)
        filled[f"_carried_{number}"] = KeyWindow((*window.key, f"_given_{number}"), "_number").first(quote(name))
    located = Query("with_last_given", f"SELECT e.*, {sql.aliased(sources)} FROM {numbered} e")
    return Query("with_carried_values", f"SELECT e.*, {sql.aliased(filled)} FROM {located} e")


def carried_values(carried: Sequence[str]) -> dict[str, str]:
    return {name: f"_carried_{number}" for number, name in enumerate(carried)}


def warn_of_unknown_values(run: Run, revision: Revision) -> None:
    """A placeholder stands for a value that exists, unlike an empty cell."""
    source = revision.source
    new = [delivery for delivery in revision.new(run) if not delivery.is_dump(source)]
    if not ((new or revision.withdrawn) and source.unchanged) or "" in source.unchanged:
        return
    key, concerned = sql.names(source.key), [journal.brought_by(run.engine, new)]
    if revision.withdrawn:  # it may have given the value
        concerned.append(f"_as_of >= {run.engine.literal(min(delivery.as_of for delivery in revision.withdrawn))}")
    is_event = f"{sql.any_of(concerned)} AND _op = 'I' AND {UNCHANGED} IS NOT NULL"
    is_event += f" AND {sql.any_of(f'({is_unchanged(run.engine, c)} AND {quote(c)} IS NULL)' for c in source.carried)}"
    first = f"SELECT {key}, {UNCHANGED}, count(*) OVER () FROM {source.table} WHERE {is_event} ORDER BY {key} LIMIT 1"
    for *parts, columns, count in run.engine.rows(first):
        which = source.shown_key(parts)
        run.report.warnings.append(
            f"{source.name}: {count:,} events leave a value unchanged that no earlier event gave, so it is NULL. The"
            f" first is {columns.split('.')[1]} of {which}. Load the earlier events, or have the whole row sent again."
        )
