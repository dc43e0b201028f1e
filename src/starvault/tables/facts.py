"""Facts: a source's rows, each keyed to the dimension rows that were valid at its time.

`KeyedFacts` finds each fact's real dimension rows. Where there is none, the dimension infers one,
and `Fact` takes that. So a fact gets its dimension keys in `KeyedFacts.rows`, or failing that in `Fact.rows`.
"""

import datetime as dt
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from starvault import sql
from starvault.audit.tables import DELIVERIES
from starvault.derivation import affected_keys, timeless_lookups, with_derived_columns
from starvault.derivation.builder import Builder, copied, phrase, spelled_out, summary, types_of
from starvault.model import Columns, Derivation, Source, Table, Value, YamlPath, settings
from starvault.model.expressions import meaning, owner
from starvault.model.settings import as_tuple
from starvault.model.sources import coverage_table
from starvault.model.table import check_names, columns_of, layout, mart_table
from starvault.model.types import coerce, is_exact_number
from starvault.runner import Changes, KeySet, Match, Model, Node, Run, lineage, values
from starvault.runner.lineage import Lineage
from starvault.sql import MAX, Query, quote
from starvault.sql.intervals import KeyWindow, last_of, point_join
from starvault.tables.dimensions import Dimension
from starvault.tables.milestones import with_milestones
from starvault.tables.periods import FIRST_DAYS, periods, warn_of_earlier_days, warn_of_undated_rows
from starvault.tables.roles import UNKNOWN, Role, add_role, spelled_out_roles
from starvault.tables.unions import Union

if TYPE_CHECKING:
    from starvault.tables.links import Link

GRAIN = {"every_change": "state of a key", "every_dump": "key in each dump"}
GRAIN |= {grain: f"key at the end of each {grain.removeprefix('every_')}" for grain in FIRST_DAYS}
TIMES = lineage.fixed(
    as_of="When the state began, the dump's as-of, or the period's last day",
    read_at="The fact's time, at which dimensions and lookups are read",
)


def build(model: Model, entries: dict[str, settings.Fact], place: YamlPath) -> Iterator[Node]:
    for name, declared in entries.items():
        yield (fact := Fact(model, name, declared, place / name))
        yield fact.keyed


class Fact(Node):
    derivation: Derivation

    def __init__(self, model: Model, name: str, declared: settings.Fact, place: YamlPath) -> None:
        if bool(declared.source) == bool(declared.link):
            raise place.error("a fact needs either a `source` or a `link`.")
        self.name, self.declared, self.grain, self.description = name, declared, declared.grain, declared.description
        link: Link | None = None
        if declared.link:
            from starvault.tables import links

            link = (place / "link").pick("link", declared.link, model.of(links.Link))
        source = link.source if link else (place / "source").pick("source", declared.source or "", model.readable)
        self.source, self.link = source, link
        known, self.keeps_deleted = source.origin.columns, declared.on_delete == "keep"
        at = source.settings.effective_at if link and declared.at in (None, "first_seen_at") else declared.at
        self.at = at if at in known else None  # the source's column, if it is no expression
        self.is_periodic, self.zone = self.grain in FIRST_DAYS, source.settings.timezone
        self.zone = (model.settings.dates or settings.Dates()).timezone or self.zone
        self._check(place)
        builder = Builder(model, source.origin, place)
        if link and source.settings.effective_at:
            builder.aliases["first_seen_at"] = source.settings.effective_at
        check_names(declared.milestones, place / "milestones")
        layout(place / "milestones", known, dict.fromkeys(declared.milestones, "timestamp"))
        self.milestones = {
            name: builder.namespace.condition(str(text), place / "milestones" / name)
            for name, text in declared.milestones.items()
        }
        if self.milestones and (union := model.of(Union).get(source.name)):
            union.passes_on_all_changes()
        as_of = {} if self.grain == "latest" else {"as_of": "date" if self.is_periodic else "timestamp"}
        reached = dict.fromkeys(self.milestones, "timestamp")
        self.added = {name: kind for name, kind in (as_of | reached).items() if name not in known}
        self.added |= {"_day": "date"} if self.grain == "every_dump" and "as_of" in self.added else {}
        builder.offer(self.added)
        builder.look_up(declared.lookups, {name: source.origin for name, source in model.readable.items()})
        computed_at = _computed_time(builder, at, source, place / "at") if at and not self.at else None
        self.has_read_at = bool(computed_at) or self.is_periodic or (self.grain == "every_dump" and not self.at)
        copied_columns = copied(known, list(dict.fromkeys([*source.key, *as_tuple(self.at)])))
        self.all_roles = {
            role: add_role(
                builder, role, self._by_own_day(_on_link(role, entry, link), role), place / "dimensions" / role
            )
            for role, entry in spelled_out_roles(declared.dimensions, place / "dimensions").items()
        }
        chosen: dict[str, str] = {}
        for setting in ("measures", "attributes"):
            for column, entry in spelled_out(getattr(declared, setting), settings.Value, place / setting).items():
                if column not in (*copied_columns, *self.added) or entry.from_ or entry.python:
                    value = builder.value(column, entry, place / setting / column, is_measure=setting == "measures")
                    builder.add(column, value)
                    chosen[column] = setting
        self.measures = tuple(column for column, setting in chosen.items() if setting == "measures")
        filters = [f"({text}\n)" for text in (declared.where, link and link.declared.where) if text]
        where = builder.condition(" AND ".join(filters))
        provenance = ["_delivery_id", *([] if source.key else ["_row"])] if source.mode == "append" else []
        columns = layout(
            place,
            types_of(copied_columns),
            {link.hk: link.key_type} if link else {},
            as_of,
            {"read_at": "timestamp"} if self.has_read_at else {},
            reached,
            {role.column: "integer" for role in self.all_roles.values()},
            {column: builder.values[column].type for column in chosen},
            {"is_deleted": "boolean"} if self.keeps_deleted else {},
            {"_at": "timestamp"} | dict.fromkeys(provenance, "integer"),
        )
        indexes = [(role.column, "_at") if role.by else (role.column,) for role in self.all_roles.values()]
        indexes += [(column,) for column in (*as_of, *provenance[:1])]
        self.key = source.origin.key
        self.table = mart_table(f"fact_{name}", columns, (*self.key, *as_of), indexes, declared, place)
        self.derivation = replace(builder.build(self.table.name, where), at=computed_at)
        is_day = self.at and known[self.at] == "date"
        self.zone_of_days = self.zone  # a date stays the day that it says
        if is_day or (self.grain == "every_dump" and not at) or (computed_at and computed_at.type == "date"):
            self.zone_of_days = computed_at.zone if computed_at else source.settings.timezone
        try:
            self.closed_before = cast(dt.datetime | None, coerce(declared.closed_before, "timestamp"))
        except ValueError:
            raise (place / "closed_before").error("write the first day that is open, such as 2026-02-01.") from None
        self.definition = builder.definition | {
            "key": phrase(*source.key),
            "at": f"midnight of {self.at} in {source.settings.timezone}" if is_day else self.at or "none",
            "grain": self.grain,
            "on_delete": declared.on_delete,
            "link": declared.link or "none",
        }
        self.definition |= {f"column {name}": f"first {meaning(test)}" for name, test in self.milestones.items()}
        if computed_at or self.is_periodic:
            self.definition["at"] = (
                f"{summary(computed_at)} in {computed_at.zone}" if computed_at else f"in {self.zone}"
            )
        self.dimensions = {role: model.of(Dimension)[role.dimension] for role in self.all_roles.values() if role.by}
        for role, dimension in self.dimensions.items():
            dimension.inferred.uses.append((self, role))
        self.keyed = KeyedFacts(self)

    def _check(self, place: YamlPath) -> None:
        known = self.source.origin.columns
        if columns_of(self.at, known, place / "at") and known[self.at or ""] not in ("date", "timestamp"):
            raise (place / "at").error(f"`{self.at}` must be a date or a timestamp.")
        if self.is_periodic and self.declared.at:
            raise (place / "at").error("a periodic fact is read at the end of each period. Remove it.")
        if self.grain == "every_dump" and self.source.mode != "snapshot":
            raise (place / "grain").error("`every_dump` needs a snapshot source.")
        if self.keeps_deleted and self.grain != "latest":
            raise (place / "on_delete").error(
                f"`{self.grain}` already keeps the rows of deleted keys. Remove `on_delete`."
            )

    def _by_own_day(self, role: settings.Role, name: str) -> settings.Role:
        """The date of a dump is the one in its name, whatever the time zones."""
        is_by_as_of = "_day" in self.added and (role.dimension or name, as_tuple(role.by)) == ("date", ("as_of",))
        return replace(role, by="_day") if is_by_as_of else role

    def inputs(self) -> Iterable[Node]:
        return [self.keyed]

    def after(self) -> Iterable[Node]:
        return (dimension.inferred for dimension in self.dimensions.values())

    def affected_keys(self, run: Run) -> list[KeySet]:
        return run.unstored_rows[self.keyed]

    def rows(self, run: Run, keys: KeySet) -> str:
        """The keyed facts, with the key of an inferred row wherever they found no real one."""
        keyed = self.keyed.rows(run, keys) if keys.computed_rows is None else str(keys.computed_rows)
        joins, cells = [], {name: quote(name, "f") for name in self.table.columns}
        for number, role in enumerate(self.dimensions):
            joins.append(self.join_valid_row(run, role, f"d{number}", keyed, KeySet(), inferred=True))
            cells[role.column] = f"coalesce({quote(role.column, 'f')}, d{number}._key)"
        return Query("with_inferred_keys", f"SELECT {sql.aliased(cells)} FROM {keyed} f {' '.join(joins)}")

    def join_valid_row(self, run: Run, role: Role, alias: str, facts: str, members: KeySet, *, inferred: bool) -> str:
        """A join from the facts `f` to the row of their member that is valid at their time. Its key is `_key`."""
        dimension = self.dimensions[role]
        rows = Query(
            f"{'inferred' if inferred else 'real'}_{dimension.name}_rows",
            f"""SELECT {role.naming(dimension.key)}, {quote(dimension.surrogate)} AS _key,
                       valid_from AS _valid_from, valid_to AS _valid_to
                FROM {dimension.table} WHERE {"" if inferred else "NOT "}is_inferred""",
        )
        has_long_history = not inferred and dimension.has_long_history(run)
        return point_join(facts, "f", members.rows_in(rows, role.by), alias, role.by, long_history=has_long_history)

    def _stored(self, keys: KeySet) -> str:
        if keys.delta.deliveries and "_delivery_id" in self.table.columns:
            return f"(SELECT * FROM {self.table} WHERE _delivery_id IN ({sql.listed(map(str, keys.delta.deliveries))}))"
        return keys.rows_in(self.table, self.key, keys.condition)

    def match(self, run: Run, keys: KeySet) -> Match:
        remembered = tuple(role.column for role in self.dimensions)
        return Match(None if keys.is_new else self._stored(keys), remembered=remembered)

    def written(self, run: Run, keys: KeySet, changes: Changes) -> None:
        if changes:
            run.mark_changed(self.table, KeySet(str(changes.rows or keys.computed_rows)))
        if changes and self.is_periodic:
            warn_of_earlier_days(run, self.table, self.zone, self.derivation.tables)
        for role, dimension in self.dimensions.items():
            if changes.has("D") or role.column in changes.columns:
                former = f"SELECT {quote(f'_old_{role.column}')} AS _key FROM {changes.marked('UD')} c"
                dimension.inferred.changes_in(run).released.append(former)
        with run.step("reconciliation"):
            self._reconcile(run, str(keys.input_rows), self._stored(keys))
        self._warn_of_infinite_measures(run, str(keys.input_rows))

    def _warn_of_infinite_measures(self, run: Run, rows: str) -> None:
        """A division by zero gives infinity or NaN, and so does every sum over its row."""
        floats = {name: "float" for name in self.measures if self.table.columns[name] == "float"}
        tests = (run.engine.expression(f"NOT isfinite({quote(name)})", floats) for name in floats)
        cells = sql.listed(f"count(CASE WHEN {test} THEN 1 END)" for test in tests)
        counts = run.engine.rows(f"SELECT {cells} FROM {rows} r")[0] if floats else ()
        run.report.warnings += [
            f"{self.table.label}: {name} is infinite or not a number in {count:,} rows, and so is any sum over them."
            " If it divides by zero, write `a / nullif(b, 0)`."
            for name, count in zip(floats, counts, strict=True)
            if count
        ]

    def _reconcile(self, run: Run, derived: str, stored: str) -> None:
        """The table must now hold as many rows, with the same sums, as history gave."""
        totals = {"rows": "count(*)"}
        totals |= {name: f"sum({quote(name)})" for name in self.measures if is_exact_number(self.table.columns[name])}
        cells = sql.listed(totals.values())
        sides = (f"SELECT {side}, {cells} FROM {rows} r" for side, rows in enumerate((derived, stored)))
        (_, *read), (_, *written) = sorted(run.engine.rows(sql.union(sides)), key=lambda row: row[0])
        for name, expected, actual in zip(totals, read, written, strict=True):
            run.reconcile(f"{self.table.label} {name}", expected, actual)

    def figures(self) -> tuple[object, dict[str, str]]:
        day = "extract(year FROM _at) * 372 + extract(month FROM _at) * 31 + extract(day FROM _at)"
        days = {"a checksum of its days": f"sum({day})"} if self.derivation.at else {}
        return self.table, {"the number of rows": "count(*)"} | days | self.sums(self.measures)

    def describe(self) -> Lineage:
        source, derivation = self.source, self.derivation
        rules = lineage.copies(source.table, [*source.key, *as_tuple(self.at)])
        rules |= lineage.copies(self.link.table, [self.link.hk]) if self.link else {}
        at = self.at or ("read_at" if self.has_read_at else "the as-of")
        for name, test in self.milestones.items():
            inputs = lineage.inputs_of(test, source.table, {})
            rules[name] = lineage.ColumnRule(f"The start of the first state with {test.written}", inputs)
        if time := derivation.at:
            inputs = lineage.parts_of([time], source.table, derivation.lookups)
            rules["read_at"] = lineage.ColumnRule(f"The fact's time: {lineage.spelled([time])}", inputs)
        rules |= {role.column: role.rule(derivation, f"the row valid at {at}") for role in self.dimensions}
        grain = GRAIN.get(self.grain, "event" if source.mode == "append" else "key, in its latest state")
        joins = {role.column: role.table for role in (*self.dimensions, *self.all_roles.values())}
        return self.lineage("fact", grain, TIMES | rules, key=source.key, joins=joins, measures=self.measures)


class KeyedFacts(Node):
    """A fact's rows with the keys of real dimension rows. Where there is none, a row keeps its business key."""

    derivation: Derivation

    owns_table = is_stored = False

    def __init__(self, fact: Fact) -> None:
        self.fact, self.name, self.table, self.derivation = fact, fact.name, fact.table, fact.derivation

    def inputs(self) -> Iterable[Node | Table]:
        link = self.fact.link
        return [*self.derivation.tables, *self.fact.dimensions.values(), *([link] if link else [])]

    def affected_keys(self, run: Run) -> list[KeySet]:
        """The keys that changed in history or in a lookup, those that lost their dimension row, and new dumps."""
        if self.fact.is_periodic:
            warn_of_undated_rows(run, self.fact, run.model.of(Fact).values())
        until, these = self._new_periods(run) if self.fact.is_periodic else (None, self._new_dumps(run))
        displaced = [] if run.is_rebuilding(self) else self._displaced(run)
        key_sets = affected_keys(run, self, self.derivation, displaced, until)
        if these and all(keys.relation for keys in key_sets):
            key_sets = [*(keys._replace(condition=f"NOT ({these})") for keys in key_sets), KeySet(condition=these)]
        return [self._with_input_rows(run, keys) for keys in key_sets]

    def _new_dumps(self, run: Run) -> str | None:
        """The condition on the rows of the dumps that came or went."""
        dumps = run.dumps.get(self.fact.source.name) if self.fact.grain == "every_dump" else None
        return f"as_of IN ({sql.listed(map(run.engine.literal, sorted(dumps)))})" if dumps else None

    def _new_periods(self, run: Run) -> tuple[str, str | None]:
        """The end of the last period, and the condition on the rows of those that today has moved across."""
        engine, has_passed = run.engine, run.passed("read_at")
        around = (f"{run.today_in_sql} {sign} INTERVAL '367' DAY" for sign in "-+")
        ends = periods(run, self.fact.grain, self.fact.zone, *around)
        [(last, passed)] = engine.rows(f"""
            SELECT max(CASE WHEN read_at <= {run.today_in_sql} THEN read_at END),
                   count(CASE WHEN {has_passed or "FALSE"} THEN 1 END)
            FROM {ends} p""")
        return engine.literal(last), has_passed if passed else None

    def _with_input_rows(self, run: Run, keys: KeySet) -> KeySet:
        """Both the keyed rows and the reconciliation read them."""
        with run.step(self.table.label):
            facts = self.from_history(run, keys, self.derivation)
            is_kept = keys.are_stored or any(lookup.many for lookup in self.derivation.lookups.values())
            return keys._replace(input_rows=run.keep("facts", f"SELECT * FROM {facts} r") if is_kept else facts)

    def _displaced(self, run: Run) -> list[str]:
        """Selects of the stored facts whose dimension row no longer covers their time."""
        selects = []
        for role, dimension in self.fact.dimensions.items():
            times = dimension.inferred.changes_in(run).vacated
            if times and (vacated := run.engine.work("vacated", sql.union(times))):
                earliest = run.engine.literal(run.engine.value(f"SELECT min(valid_from) FROM {vacated}"))
                selects.append(f"""
                    SELECT {sql.names(self.fact.key, "f")}
                    FROM {self.table} f JOIN {vacated} v ON v._key = {quote(role.column, "f")}
                    WHERE f._at >= {earliest} AND v.valid_from <= f._at AND f._at < v.valid_to""")
        return selects

    def rows(self, run: Run, keys: KeySet) -> str:
        """This is where a fact gets its keys: each is that of its member's row that is valid at the fact's `_at`.

        Keys of dates and times of day are not looked up, but computed: see `values.calendar_key`.
        """
        fact, facts = self.fact, str(keys.input_rows or self.from_history(run, keys, self.derivation))
        joins, cells = [], {name: quote(name, "f") for name in self.table.columns}
        for number, role in enumerate(fact.dimensions):
            members, key = KeySet(facts if keys.are_stored else None), f"d{number}._key"
            joins.append(fact.join_valid_row(run, role, f"d{number}", facts, members, inferred=False))
            is_unknown = sql.any_of(f"{quote(by, 'f')} IS NULL" for by in role.by)
            cells[role.column] = f"CASE WHEN {is_unknown} THEN {UNKNOWN} ELSE {key} END"
            cells |= {by: f"CASE WHEN {key} IS NULL THEN {quote(by, 'f')} END" for by in role.by}
        return Query("with_real_keys", f"SELECT {sql.aliased(cells)} FROM {facts} f {' '.join(joins)}")

    def from_history(self, run: Run, keys: KeySet, derivation: Derivation) -> str:
        """The fact's rows, with business keys in place of surrogate ones. `trace` asks for other derived columns."""
        fact, origin = self.fact, derivation.origin
        row = [] if derivation is self.derivation else ["_row"]
        columns = tuple(dict.fromkeys([*origin.key, *origin.columns, "_delivery_id", *row]))
        today = run.horizon(origin.table) if fact.grain == "latest" and fact.source.mode != "append" else None
        if fact.grain == "every_dump":
            states, at = self._in_dumps(run, keys, columns), "_read_at"
        elif fact.is_periodic:
            states, at = self._at_ends_of_periods(run, keys, columns), "_valid_from"
        else:
            latest = f" AND _valid_from <= {today}" if today else ""
            if fact.grain == "latest" and not fact.keeps_deleted:
                latest += f" AND {today} < _valid_to" if today else f" AND _valid_to = {MAX}"
            select = f"SELECT * FROM {keys.origin_rows(origin)} j WHERE {origin.holds}{latest}"
            states, at = Query(f"{origin.table.name}_states", select), "_valid_from"
        if fact.at:
            instant = values.instant(run.engine, fact.source, fact.at, run.model.earlier_zones)
            at = sql.clamped(f"coalesce({instant}, {at})")
        if fact.milestones:  # one that is pending, or that a period does not reach, is NULL
            until = "s._valid_from" if fact.is_periodic else run.horizon(origin.table) or MAX
            states = with_milestones(run, fact.source, keys, states, fact.milestones, until)
        as_of = "_day" if fact.is_periodic else "_valid_from"
        offered = {name: as_of if name == "as_of" else quote(name) for name in fact.added}
        select = f"SELECT {sql.listed(sql.names(columns), sql.aliased(offered))}, _valid_from, _valid_to, {at} AS _at"
        timed = Query("with_fact_time", f"{select} FROM {states} s", (*columns, *offered, "_at"))
        timed = fact.link.with_link_key(run, timed) if fact.link else timed
        added = {"as_of": "_valid_from"} if fact.grain != "latest" and "as_of" not in offered else {}
        added |= {"read_at": "_at"} if fact.has_read_at else {}
        added |= (
            {"is_deleted": f"_valid_to <= {today}" if today else f"_valid_to < {MAX}"} if fact.keeps_deleted else {}
        )
        made = (*derivation.values, *added, *(role.column for role in fact.dimensions))
        carry = [name for name in timed.columns if name in self.table.columns and name not in made]
        rows = with_derived_columns(run, derivation, keys, timed, carry)
        rows = last_of(rows, KeyWindow(origin.key, single=keys.delta.is_single)) if fact.keeps_deleted else rows
        cells = sql.listed(sql.names([*carry, *derivation.values]), sql.aliased(added))
        return Query(f"{fact.name}_facts", f"SELECT {cells} FROM {rows} r")

    def _at_ends_of_periods(self, run: Run, keys: KeySet, columns: Columns) -> Query:
        """Each key's state at the last instant of each period that has ended by today."""
        fact, origin = self.fact, self.derivation.origin
        first = f"(SELECT min(_valid_from) FROM {origin.table} WHERE {origin.holds})"
        ends = periods(run, fact.grain, fact.zone, first, run.today_in_sql)
        wanted = run.keep("periods", f"SELECT * FROM {ends} p WHERE {keys.condition}")
        return Query(
            "rows_at_ends_of_periods",
            f"""SELECT {sql.names(columns, "j")}, p.as_of AS _day, p.read_at AS _valid_from, j._valid_to
                FROM {keys.origin_rows(origin)} j
                JOIN {wanted} p ON j._valid_from <= p.read_at AND p.read_at < j._valid_to WHERE j._op <> 'D'""",
        )

    def _in_dumps(self, run: Run, keys: KeySet, columns: Columns) -> Query:
        """Each key's row in each dump. A key whose row was rejected keeps its state in history, but has no row here."""
        source = self.fact.source
        dumps = Query(
            "dumps",
            f"""SELECT as_of, {sql.clamped("min(read_at)")} AS _read_at,
                       {run.engine.cast("min(written_as_of)", "date")} AS _day
                FROM {DELIVERIES}
                WHERE "source" = {run.engine.literal(source.name)} AND status = 'loaded'
                  AND ("mode" = 'snapshot' OR is_extraction) AND {keys.condition}
                GROUP BY as_of""",
        )
        rows, is_covered = keys.origin_rows(source.origin), ""
        if source.settings.complete_for:
            rows = f"(SELECT j.*, {values.scope(run.engine, source)} AS _scope FROM {rows} j)"
            covering = f"{coverage_table(source)} c WHERE c._scope = j._scope AND c._as_of = d.as_of"
            is_covered = f" AND EXISTS (SELECT 1 FROM {covering})"
        return Query(
            "rows_in_dumps",
            f"""SELECT {sql.names(columns, "j")}, d.as_of AS _valid_from, j._valid_to, d._read_at, d._day
                FROM {rows} j
                JOIN {dumps} d ON j._as_of <= d.as_of AND d.as_of < j._next_as_of
                WHERE j._op <> 'D' AND NOT EXISTS (
                    SELECT 1 FROM {source.rejected_keys} r
                    WHERE {sql.equal(source.key, "r", "j")} AND r._as_of = d.as_of){is_covered}""",
        )


def _computed_time(builder: Builder, text: str, source: Source, place: YamlPath) -> Value:
    """An `at` that is no column of the source. A date is in the time zone of the source that it comes from."""
    expression, timeless = builder.namespace.expression(text, place), timeless_lookups(builder.lookups)
    if expression.type not in ("date", "timestamp"):
        raise place.error(f"`{text}` must be a date or a timestamp.")
    for lookup in {owner(name) for name in expression.columns} - {"", *timeless}:
        raise place.error(
            f"the lookup {lookup} is read at the fact's time, so it cannot give that. Give it `at: latest`."
        )
    if expression.column and owner(expression.column):
        source = builder.model.readable[builder.lookups[owner(expression.column)].origin.table.name]
    return Value(
        type=expression.type,
        expression=expression,
        zone=source.settings.timezone if expression.type == "date" else "UTC",
    )


def _on_link(name: str, declared: settings.Role, link: "Link | None") -> settings.Role:
    """On a link, `by` may name one of the link's roles, and by default names the one of the same name."""
    by = as_tuple(declared.by) or (name,)
    reference = link.roles.get(by[0].removesuffix("_hk")) if link and len(by) == 1 else None
    if not reference:
        return declared
    return replace(declared, by=[part.expression.written for part in reference.by if part.expression])
