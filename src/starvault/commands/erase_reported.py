"""The part of `erase` that reaches the mart's old states. It touches only cells that are made from erased columns.

The key's own rows lose them all. Another row loses a cell that it got by looking the key up, which shows in one of
these ways, the most exact first:

- the lookup is followed back from the key, which `lookup_paths` does, to the rows and runs that led to it;
- the cell holds a text that only the key had;
- where the lookup cannot be followed: the row has ever named the key, or nothing is known of whom it named.

A table that is a query of the mart alone, such as an aggregate, loses its entries, and is computed when asked for.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property, partial
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from starvault import sql
from starvault.audit.deliveries import Delivery
from starvault.audit.tables import CHECKS
from starvault.commands.erased_values import ErasedValues
from starvault.commands.lookup_paths import Lookups
from starvault.engines import WorkTable
from starvault.model import Columns, Source
from starvault.model.types import is_number
from starvault.reported.log import STEPS, Log, LookupPath, Read, null_names
from starvault.runner import Run
from starvault.sources.erasures import impersonal_columns
from starvault.sql import quote
from starvault.tables.roles import UNKNOWN

if TYPE_CHECKING:
    from starvault.commands.session import Session


class Blanking(NamedTuple):
    """Conditions on the entries of a log, for one column."""

    known: str  # its cell is made from an erased value
    guessed: str = "FALSE"  # it may be, and nothing tells
    unchanged: str = "FALSE"  # it has no cell, as the row's next value was the same, though it was another key's


class Joins:
    """Relations that are joined to the entries `e`, each once."""

    def __init__(self) -> None:
        self.clauses, self._aliases = list[str](), dict[str, str]()

    def alias(self, rows: str, by: Columns) -> str:
        if rows not in self._aliases:
            alias = self._aliases[rows] = f"j{len(self.clauses)}"
            self.clauses.append(f" LEFT JOIN {rows} {alias} ON {sql.equal(by, 'e', alias)}")
        return self._aliases[rows]

    def has(self, rows: str | None, by: Columns) -> str:
        return f"{quote(by[0], self.alias(rows, by))} IS NOT NULL" if rows else "FALSE"


class ErasedKeys:
    """Make it before history is blanked, and call `blank` once the mart is. In SQL, `e` is an entry of a log."""

    def __init__(self, session: "Session", run: Run, source: Source, keys: str) -> None:
        self.run, self.engine, self.source, self.keys = run, run.engine, source, keys
        self.logs, self.values = run.undo_log.reported.logs, ErasedValues(session, source, keys)
        self.is_own_run = session.report.command == "erase"  # or else the run has other changes too
        self.is_erasures = f"e._run_id = {run.id}" if self.is_own_run else "FALSE"
        self._impersonal = impersonal_columns(source)
        self.lookups = Lookups(session, run, self.values.rows)
        self.own: dict[str, str | None] = {}  # by log: the keys of the erased keys' own rows
        self._references = defaultdict[str, list[str]](list)  # by dimension: selects of `_member` and `_is_erased`

    def blank(self) -> None:
        self.own = {log.name: self._own_rows(log) for log in self.logs}
        for log in sorted(self.logs, key=_has_inferred_members):  # those come after the tables that name them
            changed = self._changed_columns(log) if self._made(log) else []
            lost_figures = self._changed_figures(log, changed)
            is_query_of_mart = log.selects and log.selects[0][0] <= max(log.since, self.run.undo_log.reported.first_run)
            if is_query_of_mart and all(select for _, select in log.selects) and self._made(log):
                log.recomputed_before = self.run.id
                if log.is_created:
                    self.engine.recreate(log.stored, log.stored)
            elif log.is_created and (self._made(log) or self._is_named(log)):
                lost_figures |= self._blank(log, changed)
            if lost_figures:  # so that a query of an earlier state warns
                log.figures_erased_in = self.run.id
            log.blanked_in |= dict.fromkeys(self._made(log) if self.own[log.name] else changed, self.run.id)
        self._blank_reconciliations()

    def _blank_reconciliations(self) -> None:
        """The sum over the rows that a load changed may be one person's value, or give it by a difference."""
        labels = {
            f"{label} {name}"
            for log in self.logs
            for label in (log.table.label, *log.former_labels)
            for column in log.measures
            for name in (column, log.name_in(0, column))
            if self.reads(log, column)
        }
        cells = dict.fromkeys(("source_value", "target_value"))
        checks = self.run.report.checks
        checks[:] = (replace(check, **cells) if check.label in labels else check for check in checks)
        if labels:
            key = {"job": "text", "label": "text"}
            blanked = [("reconciliation", label, None, None) for label in sorted(labels)]
            rows = self.engine.values(blanked, key | {name: CHECKS.columns[name] for name in cells})
            self.engine.update(dataclasses.replace(CHECKS, key=tuple(key)), rows, tuple(cells))

    # Columns

    def reads(self, log: Log, column: str) -> list[Read]:
        """The erased columns from which one is made."""
        reads = log.inputs.get(column, ())
        return [read for read in reads if read.source == self.source.name and read.column not in self._impersonal]

    def _made(self, log: Log) -> list[str]:
        named_by = self._copies_of_key(log) if log.is_query else ()
        return [column for column in log.table.columns if self.reads(log, column) and column not in named_by]

    def _copies_of_key(self, log: Log) -> list[str]:
        """For each part of the source's key, a column that holds it. Empty unless all have one."""
        source, copies = self.source, [(name, own) for name, own in log.copied.items() if name in log.table.columns]
        columns = [next((name for name, own in copies if (source.name, part) in own), "") for part in source.key]
        return columns if all(columns) else []

    def _is_named(self, log: Log) -> bool:
        """Whether erased values may have named inferred members of this dimension."""
        joined = (table for other in self.logs for column, table in other.joins.items() if self.reads(other, column))
        return _has_inferred_members(log) and log.table.label in joined

    def _changed_columns(self, log: Log) -> list[str]:
        """Those that the erasure updated."""
        if not (log.values and log.is_created):
            return []
        counts = sql.listed(f"count({quote(name)})" for name in log.values)
        (found,) = self.engine.rows(f"SELECT {counts} FROM {log.stored} e WHERE {self.is_erasures} AND _action = 'U'")
        return [name for name, count in zip(log.values, found, strict=True) if count]

    def _changed_figures(self, log: Log, changed: list[str]) -> bool:
        """Whether the erasure changed a number of today's rows, or deleted one of them."""
        if not (log.is_created and self._made(log) and _has_figures(log)):
            return False
        kinds = [log.table.columns[name] for name in changed if name not in log.joins]
        deleted = f"SELECT 1 FROM {log.stored} e WHERE {self.is_erasures} AND _action = 'D' LIMIT 1"
        return any(map(is_number, kinds)) or bool(self.engine.rows(deleted))

    # Rows, each given by the table's key

    def rows(self, log: Log, condition: str, also: Iterable[str] = ()) -> list[str]:
        """Selects of today's and of deleted rows that meet a condition on `r`."""
        tables = [] if log.until else [f"{log.table} r WHERE"]
        tables += [f"{log.stored} r WHERE _action = 'D' AND"] if log.is_created else []
        return [
            f"SELECT {sql.names(dict.fromkeys([*log.table.key, *also]))} FROM {rows} {condition}" for rows in tables
        ]

    def _kept(self, purpose: str, selects: list[str]) -> str | None:
        return self.engine.work(purpose, f"SELECT DISTINCT * FROM ({sql.union(selects)}) s").name if selects else None

    def _changed(self, log: Log) -> list[str]:
        """A select of those that the erasure deleted, or updated in a column that is made from an erased one."""
        tests = ["_action = 'D'", *(f"{quote(name)} IS NOT NULL" for name in self._made(log) if name in log.values)]
        entries = f"{log.stored} e WHERE {self.is_erasures} AND _action IN ('U', 'D') AND {sql.any_of(tests)}"
        return [f"SELECT {sql.names(log.table.key)} FROM {entries}"] if log.is_created else []

    def _own_rows(self, log: Log) -> str | None:
        """Those whose business key is the erased one. If it is computed, the erasure's changes show which it is."""
        engine, source, types = self.engine, self.source, log.table.columns
        if columns := self._copies_of_key(log):
            equal = sql.all_of(
                f"{engine.text(quote(name, 'r'), types[name])} = {engine.text(quote(part, 'k'), kind)}"
                for name, (part, kind) in zip(columns, source.erased.columns.items(), strict=True)
            )
            has_key = f"EXISTS (SELECT 1 FROM {self.keys} k WHERE {equal})"
            selects = self.rows(log, has_key)
            if log.is_query and log.is_created:  # a query's row may have been another key's since
                selects.append(f"SELECT {sql.names(log.table.key)} FROM {log.stored} r WHERE {has_key}")
            return self._kept("own_rows", selects)
        reads = [read for name in log.business_key for read in log.inputs.get(name, ())]
        is_computed = any(read.source == source.name and read.column in source.key for read in reads)
        if log.is_query or log.until or not is_computed or not (changed := self._changed(log)):
            return None
        is_changed = sql.among(log.table.key, "t", f"({changed[0]})")
        members = f"(SELECT {sql.names(log.business_key)} FROM {log.table} t WHERE {is_changed})"
        return self._kept("own_rows", self.rows(log, sql.among(log.business_key, "r", members)))

    def naming_rows(self, log: Log) -> str | None:
        """Those that the erasure changed, and those that have ever named the key: the runner found them affected."""
        selects, node = self._changed(log), self.run.model.owners().get(log.table.label)
        if node and node.derivation and self.is_own_run and {*node.key} <= log.table.columns.keys():
            for keys in (keys for keys in self.run.affected[node] if keys.relation):
                selects += self.rows(log, sql.among(node.key, "r", keys.relation))
        return self._kept("naming_rows", selects)

    @cached_property
    def in_runs_of_keys(self) -> str:
        """The condition that an entry is from an earlier run which brought or withdrew one of the keys' rows."""
        numbers = {number for (number,) in self.engine.rows(f"SELECT _delivery_id FROM {self.values.rows}")}
        own = (one for one in self.lookups.deliveries(self.source.name) if one.delivery_id in numbers)
        runs = {self.lookups.applied_in(run_id) for one in own for run_id in (one.run_id, one.withdrawn_run_id)}
        return f"e._run_id IN ({sql.listed(map(str, sorted(runs - {self.run.id}))) or 0})"

    def referring_entries(self, log: Log, role: str) -> str | None:
        """The key and `_step` of each entry before which its row referred to one of the key's own rows."""
        own = [
            f"SELECT {quote(other.table.key[0])} AS _member FROM {self.own[other.name]}"
            for other in self.logs
            if log.joins[role] in (other.table.label, *other.former_labels) and self.own[other.name]
        ]
        if not (members := self._kept("members", own)):
            return None
        key, column = log.table.key, quote(role)
        today = f"SELECT {sql.names(key)} FROM {log.table} WHERE {column} IN (SELECT _member FROM {members})"
        refers_today = "FALSE" if log.until else sql.among(key, "e", f"({today})")
        # The first entry from this one on that has the role: twice its step, plus one if that is the key's.
        value = (
            f"CASE WHEN {quote(role, 'e')} IS NOT NULL THEN 2 * _step + CASE WHEN _member IS NULL THEN 0 ELSE 1 END END"
        )
        following = f"min({value}) OVER (PARTITION BY {sql.names(key, 'e')} ORDER BY _step DESC)"
        return self.engine.work(
            "referring_entries",
            f"""SELECT {sql.names(key)}, _step
                FROM (SELECT {sql.names(key, "e")}, _step, {following} AS _following
                      FROM {log.stored} e LEFT JOIN {members} m ON _member = {quote(role, "e")} WHERE _action <> 'H') e
                WHERE _following % 2 = 1 OR (_following IS NULL AND {refers_today})""",
        ).name

    def withdrawn_entries(self, log: Log, deliveries: Iterable[Delivery]) -> str | None:
        """The key and `_step` of the entries that may hold rows of these files: their withdrawal changed the row."""
        key, spans = log.table.key, {(one.run_id, self.lookups.applied_in(one.withdrawn_run_id)) for one in deliveries}
        selects = [
            f"""SELECT {sql.names(key)}, _step FROM {log.stored} e
                WHERE _step >= {(first + 1) * STEPS} AND _step < {(last + 1) * STEPS}
                  AND {sql.among(key, "e", ended)}"""
            for first, last in sorted(spans)
            for ended in [f"(SELECT * FROM {log.stored} WHERE _run_id >= {last} AND _step < {(last + 1) * STEPS})"]
        ]
        return self._kept("withdrawn_entries", selects)

    # Cells

    def _blank(self, log: Log, changed: list[str]) -> bool:
        """Tells whether old figures may have changed."""
        engine, key, types = self.engine, log.table.key, log.table.columns
        finder = LookedUpCells(self, log, changed)
        is_own, found = finder.is_own, {name: finder.blanking(name) for name in self._made(log)}
        entries = f"{log.stored} e{''.join(finder.joins.clauses)}"
        has_guessed = self._warn_of_guesses(log, entries, found, is_own)
        self._warn_of_unattributed_cells(log)
        erased = {name: sql.any_of([is_own, *blanking]) for name, blanking in found.items()}
        has_erased_cell = {name: f"({test} AND {quote(name, 'e')} IS NOT NULL)" for name, test in erased.items()}
        if "_attributes" in erased:  # a hash of the others
            erased["_attributes"] = sql.any_of(has_erased_cell[name] for name in erased if name not in log.joins)
        self._note_references(log, entries, erased)
        if self._is_named(log):
            erased |= {name: self._names_inferred_member(log, name) for name in log.business_key}
        figures = [has_erased_cell[name] for name in found if is_number(types[name]) and name not in (*log.joins, *key)]
        select = f"SELECT {sql.aliased(self._blanked_cells(log, erased, found, is_own))} FROM {entries}"
        if leaving := self._leaving_rows(log, entries, erased):
            select += f" WHERE NOT (e._action <> 'H' AND {sql.among(key, 'e', leaving)})"
            figures.append("TRUE")
        lost = _has_figures(log) and engine.rows(f"SELECT 1 FROM {entries} WHERE {sql.any_of(figures)} LIMIT 1")
        engine.tune(log.stored, engine.recreate(log.stored, log.stored, select))
        return has_guessed or bool(lost)

    def _blanked_cells(
        self, log: Log, erased: dict[str, str], found: dict[str, Blanking], is_own: str
    ) -> dict[str, str]:
        """An entry's cells, given the condition on which each column's is `erased`."""
        cells, nulls = {name: quote(name, "e") for name in log.stored.columns}, dict[str, str]()
        unknown = self.engine.cast(UNKNOWN, "integer")
        for name in (name for name in erased if name not in log.table.key):
            # What the erasure overwrote in the key's own rows counts as unchanged, and so shows today's blank.
            has_cell = sql.any_of([f"{cells[name]} IS NOT NULL", found[name].unchanged if name in found else "FALSE"])
            is_set = f"{has_cell} AND NOT ({is_own} AND {self.is_erasures} AND e._action = 'U')"
            blank = f"CASE WHEN {is_set} THEN {unknown} END" if name in log.joins else "NULL"
            nulls |= {} if name in log.joins else {name: f"{erased[name]} AND e._action = 'U' AND {is_set}"}
            cells[name] = f"CASE WHEN {erased[name]} THEN {blank} ELSE {cells[name]} END"
        cells["_nulls"] = f"nullif(coalesce(e._nulls, '') || coalesce({null_names(self.engine, nulls)}, ''), '')"
        return cells

    def _leaving_rows(self, log: Log, entries: str, erased: dict[str, str]) -> WorkTable | None:
        """A key cannot be blanked, so a row that had an erased value in its key, and is gone, leaves the old states."""
        key = log.table.key
        if not (in_key := [test for name, test in erased.items() if name in key]):
            return None
        is_gone = "TRUE" if log.until else f"NOT {sql.among(key, 'e', log.table)}"
        leaves = f"e._action <> 'H' AND {sql.any_of(in_key)} AND {is_gone}"
        return self.engine.work("leaving", f"SELECT {sql.names(key, 'e')} FROM {entries} WHERE {leaves}")

    def _note_references(self, log: Log, entries: str, erased: dict[str, str]) -> None:
        """The members that its entries name, in the dimensions that can have inferred ones."""
        dimensions = {other.table.label for other in self.logs if _has_inferred_members(other)}
        for role in (role for role in erased if log.joins.get(role) in dimensions):
            members = f"SELECT {quote(role, 'e')} AS _member, coalesce({erased[role]}, FALSE) AS _is_erased"
            named = self.engine.work("named", f"{members} FROM {entries}")
            self._references[log.joins[role]].append(f"SELECT * FROM {named}")

    def _names_inferred_member(self, log: Log, column: str) -> str:
        """The condition that an entry holds the business key of a member that is gone, and came from erased values."""
        tests = [self.is_erasures, self.values.holds_text(quote(column, "e"), log.table.columns[column])]
        if references := self._references[log.table.label]:
            members = f"SELECT _member FROM ({sql.union(references)}) r GROUP BY _member HAVING bool_and(_is_erased)"
            tests.append(f"{quote(log.table.key[0], 'e')} IN ({members})")
        return f"(e._action = 'D' AND e.is_inferred AND {sql.any_of(tests)})"

    def _warn_of_unattributed_cells(self, log: Log) -> None:
        if log.is_query and not self.own[log.name]:
            overwritten = f"{log.stored} e WHERE _action IN ('U', 'D') AND {self.in_runs_of_keys}"
            if self.engine.rows(f"SELECT 1 FROM {overwritten} LIMIT 1"):
                self.run.report.warnings.append(
                    f"Old states of {log.table.label} may keep what its query computed from the key's values, as no"
                    f" column of it holds the key of {self.source.name}. `keep_reported` drops them in time."
                )

    def _warn_of_guesses(self, log: Log, entries: str, found: dict[str, Blanking], is_own: str) -> bool:
        """Tells whether it has warned."""
        tests = {
            name: f"{quote(name, 'e')} IS NOT NULL AND {guessed} AND NOT coalesce({is_own} OR {known}, FALSE)"
            for name, (known, guessed, _) in found.items()
            if guessed != "FALSE" and name[0] != "_"
        }
        counts = sql.listed(f"count(CASE WHEN {test} THEN 1 END)" for test in tests.values())
        row = self.engine.rows(f"SELECT {counts} FROM {entries}")[0] if tests else ()
        if names := list(compress(tests, row)):
            self.run.report.warnings.append(
                f"Old states of {log.table.label} lost cells of {', '.join(names)} that may have been other keys',"
                ' as it is not known whom their rows looked up. See "Old states" in docs/erasure.md.'
            )
        return bool(names)


class LookedUpCells:
    """Finds the cells of a log that are made from the erased keys' values, in other rows than their own."""

    def __init__(self, keys: ErasedKeys, log: Log, changed: list[str]) -> None:
        self.keys, self.log, self.changed, self.joins = keys, log, changed, Joins()
        self.entry = (*log.table.key, "_step")
        self.is_own = self.joins.has(keys.own[log.name], log.table.key)
        self._along, self._referring = cache(self._entries_along), cache(partial(keys.referring_entries, log))
        self._withdrawn = cache(partial(keys.withdrawn_entries, log))

    def blanking(self, column: str) -> Blanking:
        keys, log, values = self.keys, self.log, self.keys.values
        cell, kind, reads = quote(column, "e"), log.table.columns[column], keys.reads(log, column)
        paths = {place: path for place, path in enumerate(log.lookups) if column in path.columns}
        if keys.own[log.name] and not paths and not any(read.is_looked_up for read in reads):
            return Blanking("FALSE")
        reads = [read for read in reads if read.is_looked_up] or reads
        is_copy, is_unshared = "TRUE", values.holds_text(cell, kind)
        if all(read.is_copy for read in reads):
            is_copy, is_unshared = (
                sql.any_of(values.is_copy(cell, kind, read.column, unshared=flag) for read in reads)
                for flag in (False, True)
            )
        found = [
            _while_in_use(path, self._followed(column, place, is_copy))
            for place, path in paths.items()
            if path.hops and path.hops[-1].source == keys.source.name
        ]
        if not (paths and all(path.hops for path in paths.values())):
            found.append(self._of_query(column) if log.is_query else self._not_followed(column, reads, is_copy))
        found += [Blanking(f"({keys.is_erasures} AND e._action = 'U') OR {is_unshared}")]
        blanking = Blanking(*map(_either, zip(Blanking("FALSE"), *found, strict=True)))
        return Blanking(blanking.known) if column in log.table.key else blanking

    def _entries_along(self, place: int) -> str:
        path = self.log.lookups[place]
        return self.keys.lookups.entries(
            self.log, path, f"({sql.union(self.keys.rows(self.log, 'TRUE', path.row_key))})"
        )

    def _followed(self, column: str, place: int, is_copy: str) -> Blanking:
        lookups, path = self.keys.lookups, self.log.lookups[place]
        if not lookups.can_follow(path) or not path.row_key.keys() <= self.log.table.columns.keys():
            return Blanking("FALSE", guessed=is_copy)
        is_update = "e._action = 'U'"
        if not path.is_latest and (role := self._role_of(path)) and (entries := self._referring(role)):
            refers = self.joins.has(entries, self.entry)
            return Blanking(refers, unchanged=f"({refers} AND {is_update} AND {quote(role, 'e')} IS NOT NULL)")
        entries = self._along(place)
        leads, ends = self.joins.has(entries, self.entry), f"{self.joins.alias(entries, self.entry)}._ends"
        unread = tuple(one for one in lookups.unread if one.source in (hop.source for hop in path.hops[:-1]))
        return Blanking(
            leads if path.is_latest and len(path.hops) <= 2 else f"({leads} AND {is_copy})",
            guessed=self._in_files(unread, is_copy),
            unchanged=f"({ends} AND {is_update} AND {quote(column, 'e')} IS NULL)",
        )

    def _role_of(self, path: LookupPath) -> str | None:
        """A fact's dimension key that its rows have always had, and that goes by the same columns as the lookup."""
        log, first = self.log, path.hops[0]
        by = {(first.source, name) for name in first.reads if name not in path.row_key}
        roles = (role for role in log.joins if role in log.table.columns and role not in log.added)
        same = (role for role in roles if by and {read[:2] for read in log.inputs.get(role, ())} == by)
        return next(same, None) if log.zone and len(path.hops) == 2 else None

    @cached_property
    def _is_naming(self) -> str:
        return self.joins.has(self.keys.naming_rows(self.log), self.log.table.key)

    def _in_files(self, deliveries: tuple[Delivery, ...], condition: str) -> str:
        entries = self._withdrawn(deliveries)
        return f"({self.joins.has(entries, self.entry)} AND {condition})" if entries else "FALSE"

    def _unknown(self, column: str, condition: str) -> str:
        """The entries whose rows are not in today's history, which alone tells whom they named."""
        if self.log.until or not self.keys.is_own_run:
            return condition
        sources = sorted({read.source for read in self.log.inputs[column]})
        return self._in_files(
            tuple(one for one in self.keys.lookups.deliveries(*sources) if one.is_withdrawn), condition
        )

    def _not_followed(self, column: str, reads: list[Read], is_copy: str) -> Blanking:
        known = f"({self._is_naming} AND {is_copy})"
        if any(read.is_named for read in reads):
            return Blanking(known, self._unknown(column, is_copy))
        has_own_rows = self.keys.own[self.log.name]
        return Blanking(known, "FALSE" if has_own_rows else self._in_files(tuple(self.keys.values.withdrawn), is_copy))

    def _of_query(self, column: str) -> Blanking:
        """Of its columns, only those that the erasure changed are known to be made from erased ones."""
        is_equal = self.keys.values.is_any_value(quote(column, "e"), self.log.table.columns[column])
        is_concerned = column in self.changed or column in self.log.table.key
        guessed = self._unknown(column, "TRUE" if column in self.changed else is_equal)
        known = [self._is_naming] if is_concerned else []
        if not self.keys.own[self.log.name] and column not in self.log.table.key:
            known.append(f"({self.keys.in_runs_of_keys} AND {is_equal})")
        return Blanking(_either(known), guessed)


def _has_inferred_members(log: Log) -> bool:
    return "is_inferred" in log.table.columns and not log.is_query


def _has_figures(log: Log) -> bool:
    return not log.table.name.startswith("dim_")


def _while_in_use(path: LookupPath, blanking: Blanking) -> Blanking:
    steps = f"e._step >= {(path.since + 1) * STEPS}"
    steps += f" AND e._step < {(path.until + 1) * STEPS}" if path.until else ""
    return Blanking(*(test if test == "FALSE" else f"({steps} AND {test})" for test in blanking))


def _either(conditions: Iterable[str]) -> str:
    chosen = [condition for condition in conditions if condition != "FALSE"]
    return f"({sql.any_of(chosen)})" if chosen else "FALSE"
