"""Hubs: every business key that any source names.

A *mention* is a row of history that names a key. Hubs and links both date each key by its earliest mention.
"""

import datetime as dt
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from starvault import sql
from starvault.derivation import origin_keys
from starvault.derivation.builder import Builder, phrase, summaries
from starvault.derivation.lookups import states
from starvault.engines import WorkTable
from starvault.errors import StarvaultError
from starvault.model import Columns, Origin, Source, Table, Types, Value, YamlPath, settings
from starvault.model.derivation import Expression
from starvault.model.durations import duration
from starvault.model.expressions import meaning
from starvault.model.settings import as_tuple
from starvault.model.table import check_names, layout
from starvault.runner import Changes, KeySet, Match, Model, Node, Run, values, writing
from starvault.runner.graph import FixedRow
from starvault.runner.lineage import ColumnRule, Lineage, parts_of, spelled
from starvault.sql import MAX, MIN, Query, quote
from starvault.sql.intervals import KeyWindow, covered
from starvault.tables.hashing import ZEROS, Hashing, hashing_of

FIRST_SEEN = {"first_seen_at": "timestamp", "record_source": "text"}
LOADED = {"loaded_at": "timestamp", "inserted_run_id": "integer"}


def build(model: Model, entries: dict[str, settings.Hub], place: YamlPath) -> Iterator[Node]:
    for name, declared in entries.items():
        yield (hub := Hub(model, name, declared, place / name))
        yield hub.ghost


def vault_table(
    name: str, columns: Types, key: Columns, indexes: Sequence[Columns] = (), hashdiff: Columns = ()
) -> Table:
    hashes = (name for name, kind in columns.items() if kind == "text" and name.endswith(("_hk", "_hash", "hashdiff")))
    return Table("vault", name, columns, key, tuple(indexes), hashes=tuple(hashes), hashdiff=hashdiff)


def load_stamps(run: Run) -> dict[str, str]:
    """SQL that is only shown belongs to no run."""
    stamps = (None, None) if run.is_explaining else (run.report.started_at, run.id)
    return {
        name: run.engine.cast(run.engine.literal(stamp), LOADED[name])
        for name, stamp in zip(LOADED, stamps, strict=True)
    }


class KeySource(NamedTuple):
    """The rows of a source that name a hub's or a link's keys."""

    source: Source
    by: tuple[Value, ...] = ()
    where: Expression | None = None
    is_source_key: bool = False  # the `by` columns are the source's key, and no reference to another's


class HubOrLink(Node):
    """One row for each key that history mentions, dated by its earliest mention."""

    feeds: list[KeySource]
    stamps = tuple(LOADED)
    is_real = "TRUE"  # the condition that a stored row comes from a mention
    lifespan: Columns = ()  # with `reused_after`: the columns that say from when until when a member had its key

    def __init__(self, model: Model, name: str) -> None:
        self.name, self.hk, self.is_numbered = name, f"{name}_hk", model.settings.vault.keys == "sequence"
        self.key_type = "integer" if self.is_numbered else "text"
        self.hash = "_hash" if self.is_numbered else self.hk  # with sequence keys, a hash still finds a row
        self.hashed: Types = {"_hash": "text"} if self.is_numbered else {}
        self.key = (self.hash,)
        self.hashing = Hashing() if self.is_numbered else hashing_of(model.settings.vault)
        self.keyed = "Sequence number for" if self.is_numbered else f"{self.hashing.title} of"

    @abstractmethod
    def mentions(self, run: Run, feed: KeySource, journal: str) -> str:
        """The keys that some rows of a feed's journal name, under the table's column names."""

    @abstractmethod
    def shown_key(self, run: Run, row: dict[str, Any]) -> str:
        """The business key of one of the table's rows, for a message."""

    def reads(self, feed: KeySource) -> list[Expression | Value | None] | None:
        """All that a mention's key depends on. None with sequence keys, which may also depend on its time."""
        return None if self.is_numbered else [*feed.by, feed.where]

    def with_lifespans(self, run: Run, mentions: str, keys: KeySet) -> str:
        return mentions

    def inputs(self) -> Iterable[Node | Table]:
        return (feed.source.table for feed in self.feeds)

    def _columns(self) -> list[str]:
        surrogate = self.table.key if self.is_numbered else ()
        return [name for name in self.table.columns if name not in (*self.stamps, *surrogate)]

    def _gathered(self, relations: Iterable[object]) -> Query:
        columns = sql.names(name for name in self._columns() if name not in self.lifespan)
        return Query("mentions", sql.union(f"SELECT {columns} FROM {rows} m" for rows in relations))

    def affected_keys(self, run: Run) -> list[KeySet]:
        if run.is_rebuilding(self):
            return run.all_keys(self) if self.feeds else []
        changed = [
            (feed, keys) for feed in self.feeds for keys in origin_keys(run, self, feed.source.origin, self.reads(feed))
        ]
        if not changed:
            return []
        # While history only grows, a stored row stands for all the earlier mentions of its key.
        has_grown = not self.lifespan and all(keys.delta.added for _, keys in changed)
        named = self._gathered(
            self.mentions(run, feed, journal)
            for feed, keys in changed
            for journal in ([str(keys.delta.added)] if has_grown else keys.before_and_after(feed.source.origin))
        )
        keys = KeySet(run.engine.work("mentions", f"SELECT * FROM {named} m").name)
        stored = run.engine.work("stored", f"SELECT * FROM {keys.rows_in(self.table, self.key, self.is_real)} s").name
        mentions = self._gathered([keys.relation, stored]) if has_grown else None
        return [keys._replace(input_rows=mentions, stored_rows=stored)]

    def rows(self, run: Run, keys: KeySet) -> str:
        """Of mentions at one time, the source that is first by name counts."""
        mentions = keys.input_rows or keys.rows_in(
            self._gathered(self.mentions(run, feed, str(feed.source.table)) for feed in self.feeds), self.key
        )
        earliest = " ".join(
            f"WHEN min(CASE WHEN record_source = {source} THEN first_seen_at END) = min(m.first_seen_at) THEN {source}"
            for source in map(run.engine.literal, sorted({feed.source.name for feed in self.feeds}))
        )
        totals = {"first_seen_at": "min(first_seen_at)", "record_source": f"CASE {earliest} END"}
        totals |= {"is_placeholder": "bool_and(is_placeholder)"} if isinstance(self, Hub) else {}
        group = sql.names(name for name in self._columns() if name not in totals)
        select = f"""
            SELECT {group}, {sql.aliased(totals | load_stamps(run))}
            FROM {self.with_lifespans(run, str(mentions), keys)} m GROUP BY {group}"""
        if run.is_explaining or not self.hashing.tool:
            return Query("earliest_mentions", select)
        rows = run.keep("earliest_mentions", select)
        self._refuse_shared_hash(run, rows)
        return rows

    def _refuse_shared_hash(self, run: Run, rows: str) -> None:
        """The rows hold every key that has one of their hashes, stored ones too. So two such keys are two rows."""
        engine, hk, columns = run.engine, quote(self.hk), self._columns()
        shared = f"SELECT {hk} FROM {rows} r GROUP BY {hk} HAVING count(*) > 1 OR NOT ({self.is_real})"
        for (hash_key,) in engine.rows(f"{shared} ORDER BY {hk} LIMIT 1"):
            sharing = f"{rows} r WHERE {hk} = '{hash_key}' ORDER BY first_seen_at, {sql.names(columns)} LIMIT 2"
            shown = [
                f"{self.shown_key(run, row)} from {row['record_source']}" for row in engine.records(columns, sharing)
            ]
            first, second = [*shown, "the ghost row's NULL"][:2]
            raise StarvaultError(
                f"{self.table.label}: {self.hashing.tool} gives two business keys one hash: {first} and {second}."
                " Nothing was published. If they mean the same, correct the file, or spell them alike with a column's"
                " `from`, such as `upper(id)`. If they do not, remove `vault.hash` and run `starvault migrate`."
            )

    def matched(self, keys: KeySet, remembered: Columns) -> Match:
        stored = keys._replace(condition=self.is_real).stored(self.table, self.key)
        identity = (self.hash, *self.lifespan[:1]) if self.is_numbered else ()
        return Match(stored, identity, ignored=self.stamps, remembered=remembered)

    def written(self, run: Run, keys: KeySet, changes: Changes) -> None:
        """A sequence key that is gone cannot be computed from history, so all that may hold one is derived again."""
        if self.is_numbered and (changes.has("D") or "_until" in changes.columns):
            run.lost_surrogate_keys.add(self)

    def select(self, run: Run) -> str:
        return f"SELECT {sql.names(self._columns())} FROM {self.rows(run, KeySet())} r"

    def figures(self) -> tuple[object, dict[str, str]]:
        return self.table, {"the number of rows": "count(*)"}

    def with_key(self, run: Run, rows: Query, parts: dict[str, str], hashed: Types, column: str) -> Query:
        """Rows of a source with the hash of some of their `parts` as `column`."""
        kept = tuple(name for name in rows.columns if name != column)
        select = f"""
            SELECT {sql.listed(sql.names(kept), "_valid_from, _valid_to")},
                   {self.hashing.key(run.engine, hashed)} AS {quote(column)}
            FROM (SELECT {sql.listed("r.*", sql.aliased(parts))} FROM {rows} r) r"""
        return Query(f"with_{self.name}_hash", select, (*kept, column))

    def merged_key_sets(self, run: Run, source: Source, key_sets: list[KeySet], key: Columns) -> list[KeySet]:
        """The hashes of a source's changed keys, as one set if two may overlap: a correction may put `AB` for `ab`."""
        has_grown = all(keys.is_new or keys.delta.is_extended for keys in run.changed(source.table))
        if has_grown or not self.hashing.tool or len(key_sets) < 2:
            return key_sets
        keys = sql.union(f"SELECT {sql.names(key)} FROM {keys.relation} k" for keys in key_sets)
        known = [f"SELECT * FROM {keys.input_rows} r" for keys in key_sets if keys.input_rows]
        relation = run.engine.work("keys", f"SELECT DISTINCT * FROM ({keys}) k").name
        return [KeySet(relation, input_rows=f"({sql.union(known)})" if known else None)]

    def numbered(self, rows: Query, column: str) -> Query:
        """With sequence keys, exchange the hash in `column` for its number. A reused key has that at the start."""
        if not self.is_numbered:
            return rows
        cells = {name: quote(name, "r") for name in (*rows.columns, "_valid_from", "_valid_to")}
        then = " AND h._since <= r._valid_from AND r._valid_from < h._until" if self.lifespan else ""
        select = f"""
            SELECT {sql.aliased(cells | {column: quote(self.hk, "h")})}
            FROM {rows} r JOIN {self.table} h ON h._hash = {quote(column, "r")}{then}"""
        return Query(f"with_{self.name}_number", select, rows.columns)


class Hub(HubOrLink):
    def __init__(self, model: Model, name: str, declared: settings.Hub, place: YamlPath) -> None:
        super().__init__(model, name)
        self.description = declared.description
        self.model, self.declared, self.business_key = model, declared, as_tuple(declared.key)
        check_names(self.business_key, place / "key")
        self.reused_after = self._absence(declared.reused_after, place / "reused_after")
        self.lifespan = ("_since", "_until") if self.reused_after else ()
        own = layout(place, {self.hk: self.key_type}, dict.fromkeys(self.business_key, "text"))
        hidden = self.hashed | dict.fromkeys(self.lifespan, "timestamp")
        columns = layout(place, own, FIRST_SEEN, {"is_placeholder": "boolean"}, LOADED, hidden)
        self.table = vault_table(f"hub_{name}", columns, (self.hk,), [self.business_key, *zip(self.hashed)])
        self.definition = {
            "key": phrase(*self.business_key),
            "keys": phrase(model.settings.vault.keys, self.hashing.definition),
        }
        self.definition["reused_after"] = str(self.reused_after or "never")
        start, end = self.lifespan or (MIN, MAX)
        is_named = sql.all_of(f"{quote(part)} IS NOT NULL" for part in self.business_key)
        self.origin = Origin(table=self.table, key=self.business_key, columns=own, start=start, end=end, holds=is_named)
        # The stored ghost row may have the key of an earlier model's algorithm.
        is_ghost = f"{quote(self.hash)} IN ({sql.listed(map(sql.string, ZEROS.values()))})"
        self.ghost, self.is_real = FixedRow(self, is_ghost, self._ghost), f"NOT {is_ghost}"
        self.hashed_types = ["text"] * len(self.business_key)  # in which the key's parts are hashed
        self.feeds, self._feeds = [], dict[tuple[str, str], KeySource]()
        for source, by in declared.from_.items():
            at = place / "from" / source
            self.add_feed(at.pick("source", source, model.readable), by, None, at)

    def _absence(self, text: str | None, place: YamlPath) -> dt.timedelta | None:
        period = duration(text, place, "hour", "day", "week", lowest=1)
        if period and not self.is_numbered:
            raise place.error("a hash cannot tell two uses of one key apart. Set `keys: sequence` on the vault.")
        return period

    def add_feed(self, source: Source, by: settings.Names, where: str | None, place: YamlPath) -> tuple[Value, ...]:
        """A source's reference to the hub also feeds it, unless it only filters another. Gives its parts."""
        builder = Builder(self.model, source.origin, place)
        parts = builder.reference(as_tuple(by), ["text"] * len(self.business_key), place)
        kinds = [self.hashing.key_type(part.expression.type) for part in parts if part.expression]
        if self.feeds and kinds != self.hashed_types:
            raise place.error(
                f"{self.hashing.tool} hashes a number with its decimal places, and the hub's other sources have"
                " another type for this key. Declare them alike, or cast it."
            )
        self.hashed_types = kinds
        is_source_key = {part.expression and part.expression.column for part in parts} == set(source.key)
        feed = KeySource(source, parts, builder.condition(where), is_source_key)
        name = f"feed from {source.name} by {summaries(parts)}"
        condition = f" where {meaning(feed.where)}" if feed.where else ""
        self._feeds[name, condition], self.definition[name + condition] = feed, ""
        self.feeds = [feed for (name, where), feed in self._feeds.items() if not where or (name, "") not in self._feeds]
        return parts

    def after(self) -> Iterable[Node]:
        return [self.ghost]

    def _hashed(self, run: Run) -> str:
        parts = dict(zip(self.business_key, self.hashed_types, strict=True))
        return f"{self.hashing.key(run.engine, parts)} AS {quote(self.hash)}"

    def shown_key(self, run: Run, row: dict[str, Any]) -> str:
        parts = sql.listed("NULL" if row[name] is None else repr(row[name]) for name in self.business_key)
        return f"({parts})" if len(self.business_key) > 1 else parts

    def mentions(self, run: Run, feed: KeySource, journal: str) -> str:
        engine, key, source = run.engine, sql.names(self.business_key), feed.source.name
        parts, condition = values.parts(engine, feed.by, self.business_key), values.expression(engine, feed.where)
        present = f"(SELECT * FROM {journal} j WHERE _op <> 'D')"
        run.probe(f"`where` on {source}", condition, present)
        matching = f"(SELECT * FROM {present} j WHERE {condition})" if feed.where else present
        for name, part in parts.items():
            run.probe(f"the column {name} from {source}", part, matching)
        select = f"SELECT {sql.aliased(parts)}, _valid_from AS first_seen_at FROM {matching} j"
        named = Query(f"keys_in_{source}", select)
        if not (feed.is_source_key or self.reused_after):  # many rows name one key: hash it once
            select = f"SELECT {key}, min(first_seen_at) AS first_seen_at FROM {named} n GROUP BY {key}"
            named = Query("distinct_keys", select)
        return Query(
            f"mentions_in_{source}",
            f"""SELECT n.*, {self._hashed(run)}, {engine.cast(engine.literal(source), "text")} AS record_source,
                       {engine.literal(not feed.is_source_key)} AS is_placeholder
                FROM {named} n WHERE {sql.any_of(f"{quote(name)} IS NOT NULL" for name in self.business_key)}""",
        )

    def with_lifespans(self, run: Run, mentions: str, keys: KeySet) -> str:
        """Give each mention to the member that had its key then. A key that returns after long is a new member."""
        if not self.reused_after:
            return mentions
        engine, hours = run.engine, self.reused_after // dt.timedelta(hours=1)
        owned = [
            states(feed.source.origin, feed.source.table, cells, values.expression(engine, feed.where))
            for feed in self.feeds
            if feed.is_source_key
            for cells in [values.parts(engine, feed.by, self.business_key)]
        ]
        if not owned:
            return f"(SELECT m.*, {MIN} AS _since, {MAX} AS _until FROM {mentions} m)"
        selects = (f"SELECT {self._hashed(run)}, _valid_from, _valid_to FROM {rows} o" for rows in owned)
        presence = Query("presence", sql.union(selects))
        lives = covered(keys.rows_in(presence, self.key), self.key, bridging=f"_reached + INTERVAL '{hours}' HOUR")
        window = KeyWindow(self.key)
        members = Query(
            "members",
            f"""SELECT _hash,
                       CASE WHEN {window.previous("_valid_from")} IS NULL THEN {MIN} ELSE _valid_from END AS _since,
                       coalesce({window.following("_valid_from")}, {MAX}) AS _until
                FROM {lives} l""",
        )
        return Query(
            "mentions_of_members",
            f"""SELECT m.*, coalesce(l._since, {MIN}) AS _since, coalesce(l._until, {MAX}) AS _until
                FROM {mentions} m LEFT JOIN {members} l
                  ON l._hash = m._hash AND l._since <= m.first_seen_at AND m.first_seen_at < l._until""",
        )

    def match(self, run: Run, keys: KeySet) -> Match:
        return self.matched(keys, (*self.business_key, *self.lifespan[1:]))

    def reused_keys(self, run: Run, changes: Changes) -> list[WorkTable]:
        """A member of a reused key stays the same member when its bounds move."""
        if not (self.reused_after and changes.has("I") and changes.has("D")):
            return []
        new = f"(SELECT _hash, _since AS _valid_from, _until AS _valid_to FROM {changes.marked('I')} c)"
        old = f"""(SELECT _hash, _since AS _valid_from, _old__until AS _valid_to, {quote(self.hk)} AS _key
                   FROM {changes.marked("D")} c)"""
        pairs = writing.overlaps(run.engine, new, old, self.key)
        return writing.match_one_to_one(run.engine, pairs, self.key, "_since")

    def written(self, run: Run, keys: KeySet, changes: Changes) -> None:
        super().written(run, keys, changes)
        if changes.rows and set(changes.columns) & set(self.business_key):  # another key has taken over a hash
            old = sql.aliased({name: quote(f"_old_{name}") for name in self.business_key})
            both = f"""SELECT {sql.names(self.business_key)} FROM {changes.marked("IU")} c
                       UNION SELECT {old} FROM {changes.marked("UD")} c"""
            run.mark_changed(self.table, KeySet(f"({both})"))
        elif changes.rows and changes.has("ID"):
            key = sql.aliased({name: f"coalesce({quote(name)}, {quote(f'_old_{name}')})" for name in self.business_key})
            run.mark_changed(self.table, KeySet(f"(SELECT DISTINCT {key} FROM {changes.marked('ID')} c)"))

    def select(self, run: Run) -> str:
        ghost = f"SELECT {sql.names(self._columns())} FROM {self.ghost.rows(run, KeySet())} g"
        return sql.union([super().select(run), ghost]) if self.feeds else ghost

    def with_hub_key(self, run: Run, rows: Query, by: Sequence[Value], column: str) -> Query:
        parts = values.parts(run.engine, by, (f"_part_{number}" for number in range(len(by))))
        hashed = dict(zip(parts, self.hashed_types, strict=True))
        return self.numbered(self.with_key(run, rows, parts, hashed, column), column)

    def describe(self) -> Lineage:
        rules = {}
        for position, column in enumerate(self.business_key):
            parts = [(feed.by[position], feed.source.table) for feed in self.feeds]
            inputs = tuple(read for part, table in parts for read in parts_of([part], table, {}))
            computed = [part for part, _ in parts if part.expression and not part.expression.column]
            rules[column] = ColumnRule(f"Business key, as text{f': {spelled(computed)}' if computed else ''}", inputs)
        inputs = tuple(read for rule in rules.values() for read in rule.inputs)
        rules[self.hk] = ColumnRule(f"{self.keyed} {', '.join(self.business_key)}", inputs)
        notes = [f"A key that returns after {self.reused_after} is a new member."] if self.reused_after else []
        return self.lineage("hub", "business key", rules, key=self.business_key, notes=notes)

    def _ghost(self, run: Run) -> dict[str, str]:
        """The row that a wholly NULL reference names."""
        known = {
            self.hk: "0",
            self.hash: f"'{self.hashing.ghost_key}'",
            "first_seen_at": MIN,
            "_since": MIN,
            "_until": MAX,
        }
        known |= {"record_source": "'starvault'", "is_placeholder": "FALSE"} | load_stamps(run)
        return {name: run.engine.cast(known.get(name, "NULL"), kind) for name, kind in self.table.columns.items()}
