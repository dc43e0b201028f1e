"""Unions: one source made of others, its *members*. Its table is laid out as a journal, so any table can read it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import permutations
from typing import NamedTuple

from msgspec.structs import replace

from starvault import sql
from starvault.derivation.builder import phrase, summary
from starvault.engines import Engine, Row
from starvault.errors import ModelError, StarvaultError, shown_values
from starvault.history import journal
from starvault.model import Source, Table, Value, YamlPath, settings, types
from starvault.model.expressions import Namespace
from starvault.model.sources import build_union
from starvault.runner import Changes, Delta, KeySet, Model, Node, Run, values
from starvault.runner.lineage import JOURNAL, ColumnRule, Lineage, parts_of
from starvault.sql import MAX, MIN, Query, quote
from starvault.sql.intervals import KeyWindow, without_overlaps
from starvault.storage import as_of

PROVENANCE = ("_delivery_id", "_row", "_as_of")


def build(model: Model, entries: dict[str, settings.Source], place: YamlPath) -> Iterator[Node]:
    """A union may be a member of another, which is then built after it."""
    while waiting := [name for name in entries if name not in model.unions]:
        ready = [name for name in waiting if not any(member in waiting for member in entries[name].union)]
        if not ready:
            raise (place / waiting[0] / "union").error("it is a member of itself, directly or through other unions.")
        for name in ready:
            yield Union(model, name, entries[name], place / name)


class Member(NamedTuple):
    source: Source
    values: dict[str, Value]  # for those of the union's columns that it has
    start: str  # SQL for when it begins to count, and for when it ends
    end: str

    def own_key(self, key: Iterable[str]) -> list[str | None]:
        """Its column for each part of the union's key, where that is a plain copy."""
        return [expression.column if (expression := self.values[name].expression) else None for name in key]


class Union(Node):
    def __init__(self, model: Model, name: str, declared: settings.Source, place: YamlPath) -> None:
        self.model, self.name, self.description = model, name, declared.description
        entries = declared.union if isinstance(declared.union, dict) else dict.fromkeys(declared.union)
        sources = [(place / "union" / member).pick("source", member, model.readable) for member in entries]
        self.source = model.unions[name] = build_union(name, declared, sources, place)
        self.table, self.key = self.source.table, self.source.origin.key
        self.members = [
            self._member(source, entries[source.name] or settings.Member(), place / "union" / source.name)
            for source in sources
        ]
        model.references[self.table.label].update(self.source.key)
        if any(source.table.label in model.business_dated for source in sources):
            model.business_dated.add(self.table.label)
        if any((member.start, member.end) != (MIN, MAX) for member in self.members):  # a cut-over may lie ahead
            model.reading_dated.add(self.table.label)
        model.reading_dated |= {self.table.label} if model.may_be_pending(*self.inputs()) else set()
        self.reports_all = False
        self.definition = {"key": phrase(*self.source.key), "mode": self.source.mode}
        self.definition["members"] = "; ".join(
            f"{it.source.name} from {it.start} until {it.end}" for it in self.members
        )
        for column in self.source.origin.columns:
            self.definition[f"column {column}"] = "; ".join(
                f"{member.source.name}: {summary(member.values[column])}"
                for member in self.members
                if column in member.values
            )

    def _member(self, source: Source, declared: settings.Member, place: YamlPath) -> Member:
        columns = {name: kind for name, kind in self.source.origin.columns.items() if name != "_source"}
        own, mapped = Namespace(source.origin.columns), {}
        for name in declared.columns:
            (place / "columns" / name).pick("column of the union", name, columns)
        for name, kind in columns.items():
            is_named = name.casefold() in map(str.casefold, source.origin.columns)
            if (text := declared.columns.get(name, name if is_named else None)) is not None:
                mapped[name] = _value(own, str(text), kind, place / "columns" / name)
            elif name in self.source.key:
                raise place.error(f"it has no column {name}, which is in the key. Say under `columns` what gives it.")
        start, end = (
            self._time(text, place / setting) for setting, text in (("from", declared.from_), ("until", declared.until))
        )
        if start and end and start >= end:
            raise (place / "until").error("it must be later than `from`.")
        return Member(source, mapped, start or MIN, end or MAX)

    def _time(self, text: str | None, place: YamlPath) -> str | None:
        try:
            return text and f"TIMESTAMP '{as_of.given(text).instant(self.source.settings.timezone)}'"
        except ModelError:
            raise place.error("write a date or a time, such as 2026-01-31 or 2026-01-31T18:30.") from None

    def pass_on_references(self) -> None:
        """A column that holds a key is trimmed when it is read, so the members must know of it."""
        for member in self.members:
            referring = [name for name in self.model.references[self.table.label] if name in member.values]
            self.model.references[member.source.table.label].update(filter(None, member.own_key(referring)))

    def passes_on_all_changes(self) -> None:
        """A milestone reads the members' states that last no time, though those change no row here."""
        self.reports_all = True
        for inner in filter(None, (self.model.of(Union).get(member.source.name) for member in self.members)):
            inner.passes_on_all_changes()

    def inputs(self) -> Iterable[Table]:
        return (member.source.table for member in self.members)

    def states(self, run: Run, rank: int, rows: object) -> Query:
        """Those of some journal rows of a member that count, in the union's columns."""
        engine, member = run.engine, self.members[rank]
        cells = {name: engine.cast("NULL", kind) for name, kind in self.source.stored.items()}
        cells |= {name: values.value(engine, name, value) for name, value in member.values.items()}
        cells["_source"] = engine.cast(engine.literal(member.source.name), "text")
        bounds = f"greatest(_valid_from, {member.start}) AS _valid_from, least(_valid_to, {member.end}) AS _valid_to"
        counts = f"_valid_from < {member.end} AND {member.start} < _valid_to"
        if self.source.mode == "append":
            bounds, counts = "_valid_from, _valid_to", f"{member.start} <= _valid_from AND _valid_from < {member.end}"
        counting = f"(SELECT * FROM {rows} j WHERE {member.source.origin.holds} AND {counts})"
        for name in member.values:
            run.probe(f"the column {name} from {member.source.name}", cells[name], counting)
        select = sql.listed(sql.aliased(cells), sql.names(PROVENANCE), bounds, f"{rank} AS _member")
        return Query(f"from_{member.source.name}", f"SELECT {select} FROM {counting} j")

    @property
    def _has_key(self) -> str:
        return sql.all_of(f"{quote(name)} IS NOT NULL" for name in self.key)

    def affected_keys(self, run: Run) -> list[KeySet]:
        if run.is_rebuilding(self):
            for rank, member in enumerate(self.members):
                self._warn_of_rows_without_key(run, rank, member.source.table)
            return run.all_keys(self)
        if not any(run.changed(table) for table in self.inputs()):
            self._warn_of_gaps(run, str(self.table), run.passed)
        named: list[Query] = []
        for rank, member in enumerate(self.members):
            for keys in run.changed(member.source.table):
                self._warn_of_rows_without_key(run, rank, keys.origin_rows(member.source.origin))
                named += (self.states(run, rank, rows) for rows in keys.before_and_after(member.source.origin))
        if not named:
            return []
        selects = (f"SELECT {sql.names(self.key)} FROM {states} s WHERE {self._has_key}" for states in named)
        affected = run.engine.work("keys", f"SELECT DISTINCT * FROM ({sql.union(selects)}) k")
        return [KeySet(affected.name, stored_rows=journal.stored_rows(run, self.source, affected))] if affected else []

    def _keeps_key(self, member: Member) -> bool:
        """Whether the member's own key is the union's, or a part of it, so that no two of its keys become one."""
        return not self.source.key or (bool(member.source.key) and {*member.source.key} <= {*member.own_key(self.key)})

    def _warn_of_rows_without_key(self, run: Run, rank: int, rows: object) -> None:
        member = self.members[rank]
        if not self.source.key or {*member.own_key(self.key)} <= {*member.source.key}:
            return
        if count := run.engine.value(
            f"SELECT count(*) FROM {self.states(run, rank, rows)} s WHERE NOT {self._has_key}"
        ):
            run.report.warnings.append(
                f"{self.name}: {count:,} rows of {member.source.name} give no {', '.join(self.key)}, and count"
                " nowhere in the union. Correct them, or that member's `columns`."
            )

    def rows(self, run: Run, keys: KeySet) -> str:
        """Where two members hold a key at once, the later in the list wins."""
        selects = (
            f"SELECT * FROM {keys.rows_in(self.states(run, rank, member.source.table), self.key, self._has_key)} s"
            for rank, member in enumerate(self.members)
        )
        states = run.keep("members", sql.union(selects))
        if not run.is_explaining and not all(map(self._keeps_key, self.members)):
            self._refuse_collisions(run, states)
        columns = [name for name in (*self.source.stored, *PROVENANCE) if name not in self.source.key]
        if self.source.mode != "append":
            timeline = without_overlaps(states, self.key, columns, "_member DESC, _valid_from")
            return journal.of_timeline(run.engine, self.source, timeline)
        later = KeyWindow(self.key, "_member", single=not self.source.key).following("_member")
        events = Query("events", f"SELECT s.*, {later} IS NULL AS _wins FROM {states} s")
        cells = sql.listed(sql.names([*self.source.key, *columns]), "'I' AS _op, _valid_from, _valid_to")
        return Query("journal_rows", f"SELECT {cells} FROM {events} e WHERE _wins")

    def _refuse_collisions(self, run: Run, states: str) -> None:
        window, key = KeyWindow((*self.key, "_member")), sql.names(self.key)
        marked = f"SELECT {key}, _member, {window.following('_valid_from')} < _valid_to AS _collides FROM {states} s"
        first = f"SELECT _member, {key} FROM ({marked}) s WHERE _collides ORDER BY _member, {key} LIMIT 1"
        for rank, *parts in run.engine.rows(first):
            which = shown_values(self.key, parts)
            raise StarvaultError(
                f"{self.name}: two rows of {self.members[rank].source.name} have the key {which} at once."
                " Nothing was published. Correct one, or let that member's `columns` give each a key of its own."
            )

    def written(self, run: Run, keys: KeySet, changes: Changes) -> None:
        if not (changes or self.reports_all):
            return
        only_grew = (
            keys.relation and not self.reports_all and not changes.has("D") and set(changes.columns) <= {"_valid_to"}
        )
        delta = Delta(before=changes.stored, added=changes.marked("I") if only_grew else None)
        is_new = keys.is_new or (keys.relation is not None and not keys.stored_rows)
        run.mark_changed(
            self.table, KeySet(keys.relation, is_new, delta._replace(is_single=self.source.mode == "append"))
        )
        if any(run.has_long_history(member.source.table) for member in self.members):
            run.long_histories.add(self.table.label)
        self._warn_of_gaps(run, keys.rows_in(self.table, self.key), lambda time: f"{time} <= {run.today_in_sql}")

    def _warn_of_gaps(self, run: Run, rows: str, is_due: Callable[[str], str | None]) -> None:
        for old, new in permutations(self.members, 2):
            if old.end == new.start and self.source.mode != "append" and (due := is_due(old.end)):
                self._warn_of_gap(run, f"(SELECT * FROM {rows} j WHERE {due})", old, new)

    def _warn_of_gap(self, run: Run, rows: str, old: Member, new: Member) -> None:
        """One member takes over from another before its first delivery, so nothing holds the keys in between."""
        if new.source.mode == "intervals" or (new.source.mode == "changes" and not new.source.settings.connection):
            return
        ended = f"SELECT _valid_to FROM {rows} j WHERE _op = 'D' AND _valid_from = {old.end}"
        if not run.engine.rows(f"{ended} LIMIT 1"):
            return
        first = run.engine.value(f"SELECT min(_as_of) FROM {new.source.table}")
        until = run.engine.literal(first) if first else MAX
        if count := run.engine.value(f"SELECT count(*) FROM ({ended}) j WHERE _valid_to <= {until}"):
            problem, remedy = "has no delivery", "Load its first one."
            if first:
                problem = f"its first delivery is of {first} UTC"
                remedy = "Set `until` and `from` to that time, and run `starvault migrate`."
            run.report.warnings.append(
                f"{self.name}: {new.source.name} takes over from {old.source.name}, but {problem}, so {count:,} keys"
                f" count as deleted until then. {remedy}"
            )

    def keyed_sources(self) -> set[str]:
        """The sources with deliveries and a key that it reads, also through other unions."""
        unions, names = self.model.of(Union), {member.source.name for member in self.members if member.source.key}
        return {own for name in names for own in (unions[name].keyed_sources() if name in unions else [name])}

    def keys_in_members(self, engine: Engine, keys: Collection[Row]) -> dict[str, set[Row]]:
        """By source with deliveries: the keys that give these. A member that copies its key has them in any case."""
        by_source: defaultdict[str, set[Row]] = defaultdict(set)
        for member in self.members:
            if found := self._keys_in(engine, member, sorted(keys)):
                inner = self.model.of(Union).get(name := member.source.name)
                for own, rows in (inner.keys_in_members(engine, found) if inner else {name: found}).items():
                    by_source[own] |= rows
        return by_source

    def _keys_in(self, engine: Engine, member: Member, keys: list[Row]) -> set[Row]:
        """Its keys that give the union's. One that is copied from those counts only if it gives the same again."""
        source, columns, copies = member.source, member.source.origin.columns, list[Row]()
        for key in keys:
            copied = dict(zip(member.own_key(self.key), key, strict=True))
            if source.key and copied.keys() >= {*source.key}:
                with suppress(ValueError):
                    copies.append(tuple(types.coerce(copied.get(name), kind) for name, kind in columns.items()))
        rows = [f"SELECT {sql.names(columns)} FROM {engine.values(copies, columns)} c"]
        own_types = dict(zip(member.own_key(self.key), self.source.erased.columns.values(), strict=True))
        if own_types != {name: columns[name] for name in source.key}:
            rows.append(f"SELECT {sql.names(columns)} FROM {source.table} WHERE _op <> 'D'")
        parts = values.parts(engine, [member.values[name] for name in self.key], self.key)
        own = {f"_own_{number}": quote(name) for number, name in enumerate(source.key)}
        mapped = f"(SELECT {sql.aliased(own | parts)} FROM ({sql.union(rows)}) r)"
        gives_key = sql.among(self.key, "m", engine.values(keys, self.source.erased.columns))
        found = engine.rows(f"SELECT DISTINCT * FROM {mapped} m WHERE {gives_key}")
        if found and not source.key:
            raise StarvaultError(
                f"{source.name} has no `key`, so the rows that give this key of {self.name} cannot be erased. Nothing"
                " was erased. Give it a key, or erase in each of the other members by its name."
            )
        return {row[: len(source.key)] for row in found}

    def describe(self) -> Lineage:
        rules = {"_source": ColumnRule("The member that gave the row")}
        for name in (name for name in self.source.origin.columns if name not in rules):
            giving = [(member.source, member.values[name]) for member in self.members if name in member.values]
            texts = (f"{source.name}: {value.expression and value.expression.written}" for source, value in giving)
            inputs = tuple(read for source, value in giving for read in parts_of([value], source.table, {}))
            rules[name] = ColumnRule("; ".join(texts) or "No member has it", inputs)
        notes = [
            phrase(
                member.source.name,
                member.start != MIN and f"from {member.start}",
                member.end != MAX and f"until {member.end}",
            ).replace("TIMESTAMP ", "")
            + "."
            for member in self.members
        ]
        grain = "One row for each event." if self.source.mode == "append" else "One row for each state of a key."
        also = [table.label for table in self.inputs()]
        return Lineage(
            self.table,
            "source",
            grain,
            self.description,
            rules | JOURNAL,
            self.source.key,
            notes=notes,
            also_reads=also,
        )


def _value(columns: Namespace, text: str, kind: str, place: YamlPath) -> Value:
    """An expression is cast to the union's type. A column that is only copied must fit it."""
    expression = columns.expression(text, place)
    if not types.holds(expression.type, kind):
        if expression.column:
            raise place.error(f"`{text}` is {expression.type}, but the union's column is {kind}. Cast it here.")
        expression = replace(columns.expression(f"CAST({text}\n AS {types.in_duckdb(kind)})", place), written=text)
    return Value(type=kind, expression=expression, form="text" if kind == "text" else "plain")
