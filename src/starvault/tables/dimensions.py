"""Dimensions: each member's states, merged into rows by its type 2 attributes.

Several nodes write one dimension's table: its unknown member, its real rows (here), its inferred rows (`inferred`), and
each of its references to another dimension.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from starvault import sql
from starvault.derivation import affected_keys, origin_states, with_derived_columns
from starvault.derivation.builder import Builder, copied, phrase, spelled_out
from starvault.engines import Engine, WorkTable
from starvault.model import Columns, Derivation, Origin, Table, Types, Value, YamlPath, expressions, settings
from starvault.model.derivation import Expression, Lookup
from starvault.model.expressions import owner
from starvault.model.table import INTERVAL, layout, mart_table
from starvault.runner import Changes, Delta, Extension, KeySet, Match, Model, Node, Run, lineage, values, writing
from starvault.runner.graph import FixedRow
from starvault.runner.lineage import COPIED, ColumnRule, Input, Lineage
from starvault.sql import MAX, MIN, Query, quote
from starvault.sql.intervals import ENDED, KeyWindow, flags, last_of, merged, next_versions
from starvault.tables.inferred import InferredLog, InferredRows, UnusedInferredRows
from starvault.tables.old_keys import OLD_KEY, OldKeys
from starvault.tables.roles import CALENDARS, UNKNOWN, Role, add_role, members_of

FLAGS = {"is_current": "boolean", "is_deleted": "boolean", "is_inferred": "boolean"}
COMPANION = {3: "previous_", 6: "current_"}  # by SCD type: the prefix of an attribute's second column
SCD = {0: "the first value", 1: "the latest value", 2: "a new row for each change"}
SCD |= {3: SCD[1], 6: SCD[2]}


def build(model: Model, entries: dict[str, settings.Dimension], place: YamlPath) -> Iterator[Node]:
    """A dimension that another follows is built first."""
    dimensions: dict[str, Dimension] = {}
    begun: set[str] = set()

    def built(name: str, at: YamlPath) -> Dimension:
        if name not in dimensions:
            if name in begun:
                raise at.error("dimensions cannot follow each other's versions in a circle. Remove one `follow`.")
            begun.add(name)
            dimensions[name] = Dimension(model, name, entries[name], place / name, built)
        return dimensions[name]

    for dimension in [built(name, place) for name in entries]:
        yield from (dimension, dimension.unknown, dimension.inferred, dimension.unused, InferredLog(dimension))
        yield from (Reference(dimension, role, dimensions[role.dimension]) for role in dimension.roles.values())


class Dimension(Node):
    derivation: Derivation

    def __init__(
        self,
        model: Model,
        name: str,
        declared: settings.Dimension,
        place: YamlPath,
        others: Callable[[str, YamlPath], "Dimension"],
    ) -> None:
        self._others = others
        self.followed: dict[Role, Dimension] = {}  # its references with `follow: versions`
        if name in CALENDARS:
            raise place.error(f"`{name}` is built in. Set it up under `{name}s`, or give this dimension another name.")
        self.model, self.name, self.declared, self.description = model, name, declared, declared.description
        self.surrogate = f"{name}_key"
        self.is_real = f"NOT is_inferred AND {quote(self.surrogate)} <> {UNKNOWN}"  # the condition on a stored row
        origin, same_as = members_of(model, name)
        # On a hub with `reused_after`, `lifespan` names the columns that bound when the key meant this member.
        self.key, self.lifespan = origin.key, ("_since", "_until") if "_since" in origin.table.columns else ()
        builder = Builder(model, origin, place)
        if declared.hub:
            satellites, everything = _join_satellites(builder, f"{declared.hub}_hk")
        else:
            source = model.readable[origin.table.name]
            everything = [column for column in origin.columns if column not in (*source.key, *source.control)]
        builder.look_up(declared.lookups, {name: source.origin for name, source in model.readable.items()})
        self.scd: dict[str, int] = {}
        self.roles: dict[str, Role] = {}  # its references to other dimensions
        self.while_open: list[str] = []  # attributes with `overwrite: current`
        chosen = everything if declared.attributes is None else declared.attributes
        attributes = [
            columns
            for attribute, entry in spelled_out(chosen, settings.Attribute, place / "attributes").items()
            if attribute not in origin.key or entry.from_ or entry.python or entry.dimension
            for columns in self._add(builder, attribute, entry, place / "attributes" / attribute)
        ]
        where = builder.condition(declared.where)
        if declared.hub:
            masters = same_as.origin if same_as else None
            where = _while_a_satellite_has_a_row(builder, satellites, masters, declared.where, where)
        key = {column: origin.columns[column] for column in origin.key}
        columns = layout(place, {self.surrogate: "integer"}, key, *attributes, INTERVAL, FLAGS)
        indexes = [(*origin.key, "valid_from"), ("is_inferred",), *(role.by for role in self.roles.values())]
        self.table = mart_table(f"dim_{name}", columns, (self.surrogate,), indexes, declared, place)
        latest = tuple(column for column, kind in self.scd.items() if kind == 1 and column not in self.while_open)
        read = (origin, *(lookup.origin for lookup in builder.lookups.values()))
        if model.may_be_pending(*(other.table for other in read)):
            model.reading_dated.add(self.table.label)
            latest = ()  # its last state may be pending
        self.derivation = builder.build(self.table.name, where, latest)
        self.unique_keys = [(*self.key, "valid_from")]
        self.definition = builder.definition | {"key": phrase(*origin.key), "backdate": str(declared.backdate).lower()}
        self.old_keys: OldKeys | None = None
        if old := declared.keys_from:
            self.old_keys = OldKeys(model, self, origin, old, place / "keys_from")
            self.definition["key"] += f", with the surrogate keys in {old.column}"
            self.definition["keys_from"] = old.source  # not part of the key, as a source may be renamed
        self.definition["same_as"] = str(declared.same_as).lower()
        self.versioned = tuple(name for name, kind in self.scd.items() if kind in (2, 6))
        self.attributes = [name for columns in attributes for name in columns]
        self.unknown = FixedRow(self, f"{quote(self.surrogate)} = {UNKNOWN}", self._unknown_member)
        self.inferred, self.unused = InferredRows(self), UnusedInferredRows(self)

    def _add(self, builder: Builder, name: str, entry: settings.Attribute, place: YamlPath) -> Iterator[Types]:
        """Add an attribute, and give its columns."""
        kind = self.declared.scd if entry.scd is None else entry.scd
        if entry.overwrite == "current" and kind != 1:
            raise (place / "overwrite").error("`overwrite: current` applies to `scd: 1` alone.")
        traits, added = (f"scd {kind}", entry.overwrite == "current" and "overwrite current"), [name]
        reference = settings.Role(dimension=entry.dimension, by=entry.by, description=entry.description)
        if entry.follow == "versions":
            if not entry.dimension or entry.dimension in CALENDARS or entry.scd not in (None, 2):
                raise (place / "follow").error(
                    "it applies to a reference to one of the model's dimensions, with `scd: 2`."
                )
            kind, added = 2, [self._follow(builder, add_role(builder, name, reference, place, "each version"), place)]
        elif entry.dimension:
            role = add_role(builder, name, reference, place, *traits)
            if role.by and kind in COMPANION:
                raise (place / "scd").error("a reference to another dimension takes `scd` 0, 1 or 2.")
            if role.by:
                self.roles[name] = role
                yield {role.column: "integer"}
            added = list(role.by or [role.column])
        else:
            builder.add(name, builder.value(name, entry, place), *traits)
        for column in added:
            self.scd[column] = kind
            yield {f"{prefix}{column}": builder.values[column].type for prefix in ("", COMPANION.get(kind, ""))}
        self.while_open += added if entry.overwrite == "current" else ()

    def _follow(self, builder: Builder, role: Role, place: YamlPath) -> str:
        """Read the key of the other dimension's real row through a lookup, which cuts this one's rows where it ends."""
        target = self.followed[role] = self._others(role.dimension, place / "follow")
        columns = {target.surrogate: "integer"}
        origin = Origin(
            table=target.table,
            key=target.key,
            columns=columns,
            start="valid_from",
            end="valid_to",
            holds=target.is_real,
        )
        by = tuple(builder.values[part] for part in role.by)
        builder.join(f"_{role.column}", Lookup(origin=origin, by=by, to=target.key, backdate=False))
        key = expressions.column(f"_{role.column}.{target.surrogate}", "integer")
        builder.add_part(role.column, Value(type="integer", expression=key, default=UNKNOWN))
        return role.column

    def inputs(self) -> Iterable[Node | Table]:
        """Of a dimension that it follows, only the real rows."""
        followed = {target.table.label: target for target in self.followed.values()}
        tables = [*self.derivation.tables, *([self.old_keys.source.table] if self.old_keys else [])]
        return [followed.get(table.label, table) for table in tables]

    def after(self) -> Iterable[Node]:
        return [self.unknown]

    def affected_keys(self, run: Run) -> list[KeySet]:
        if self.old_keys:
            self.old_keys.reserve(run)
        return affected_keys(run, self, self.derivation, self.old_keys.changed_members(run) if self.old_keys else ())

    @property
    def _is_cut(self) -> bool:
        """Whether another table can start a row where the member's own states do not."""
        return bool(self.derivation.lookups or self.old_keys)

    @property
    def may_reuse_key(self) -> str:
        """The condition that a changed real row has no old key, so that it may give or take one that was issued."""
        return f"{OLD_KEY} IS NULL" if self.old_keys else "TRUE"

    def _ordinal(self, keys: KeySet) -> Columns:
        """The column from which new surrogate keys can be taken, if any. Counting rows would use only one thread."""
        is_one_file = keys.delta.is_single and len(keys.delta.deliveries) == 1
        return ("_row",) if is_one_file and not self._is_cut else ()

    def rows(self, run: Run, keys: KeySet) -> str:
        """The members' real rows, without surrogate keys."""
        birth, end = self.lifespan or (MIN, MAX)
        window = KeyWindow((*self.key, *self.lifespan[:1]), single=keys.delta.is_single and not self._is_cut)
        fixed = (*self.key, *self.lifespan, *self._ordinal(keys))
        if self._only_extends(run, keys):
            return self._next_rows(run, keys)
        states = origin_states(self.derivation, keys, *fixed)
        if self.followed and self.declared.backdate:  # the other dimension's versions of that time count too
            start = f"CASE WHEN {window.previous('_valid_from')} IS NULL THEN {birth} ELSE _valid_from END"
            select = f"SELECT {sql.names(states.columns)}, {start} AS _valid_from, _valid_to FROM {states} s"
            states = Query("backdated", select, states.columns)
        states = with_derived_columns(run, self.derivation, keys, states, fixed)
        today = run.horizon(self.table)
        shown = self._by_scd_type(states, window, fixed, today)
        old_key = (OLD_KEY,) if self.old_keys else ()
        shown = self.old_keys.cut(run, keys, shown) if self.old_keys else shown
        if self.versioned:
            versions = merged(shown, window, self.versioned + old_key, shown.columns, keep_last=True, today=today)
            bounds = self._bounds_of_version("_is_first", birth)
        elif self.old_keys:  # each row lasts as long as its old key
            versions = last_of(shown, KeyWindow((*window.key, "_old_from")), today)
            is_first, is_last = (
                f"{neighbour('_valid_from')} IS NULL" for neighbour in (window.previous, window.following)
            )
            bounds = f"""CASE WHEN {is_first} THEN {birth} ELSE _old_from END AS valid_from,
                         coalesce({window.following("_old_from")}, {end}) AS valid_to,
                         {flags("_valid_from", "_valid_to", today, is_last)}"""
        else:
            versions = last_of(shown, window, today)
            bounds = f"{birth} AS valid_from, {end} AS valid_to, {flags('_valid_from', '_valid_to', today)}"
        unresolved = sql.aliased(self._unresolved(run.engine))
        cells = sql.listed(sql.names(shown.columns), unresolved, bounds, "FALSE AS is_inferred")
        rows = Query("real_rows", f"SELECT {cells} FROM {versions} v", computed_once=bool(old_key))
        return self.old_keys.taken(run, keys, rows) if self.old_keys else rows

    def _bounds_of_version(self, is_first: str, birth: str = MIN) -> str:
        start = f"CASE WHEN {is_first} THEN {birth} ELSE valid_from END" if self.declared.backdate else "valid_from"
        return f"{start} AS valid_from, valid_to, is_current, is_deleted"

    def _only_extends(self, run: Run, keys: KeySet) -> bool:
        """Whether each member got one new state, which changes no row but for the end of its open one."""
        is_plain = set(self.scd.values()) == {2} and not (self._is_cut or self.derivation.memo)
        return is_plain and bool(keys.delta.ended) and not run.horizon(self.table)

    def _next_rows(self, run: Run, keys: KeySet) -> Query:
        def derived(own: KeySet) -> Query:
            return with_derived_columns(run, self.derivation, own, origin_states(self.derivation, own), self.key)

        ended, added = map(derived, keys.at_ends())
        versions = next_versions(ended, added, self.key, self.versioned, added.columns)
        earlier = derived(keys._replace(delta=Delta(keys.delta.before)))
        bounds = self._bounds_of_version(f"NOT {sql.among(self.key, 'v', earlier)}")
        cells = sql.listed(sql.names(added.columns), sql.aliased(self._unresolved(run.engine)), bounds)
        return Query("next_rows", f"SELECT {cells}, FALSE AS is_inferred, _is_added, _end FROM {versions} v")

    def _by_scd_type(self, states: str, window: KeyWindow, fixed: Columns, today: str | None) -> Query:
        """Each state with what its attributes show: their own value, the member's first, or its latest."""
        marks, cells = {}, {}
        for number, (name, kind) in enumerate(self.scd.items()):
            own, as_it_was = quote(name), kind in (2, 6) or name in self.while_open
            cells[name] = own if as_it_was else window.first(own) if kind == 0 else window.latest(own, today)
            if today and name in self.while_open:
                cells[name] = f"CASE WHEN _valid_from <= {today} THEN {own} ELSE {window.latest(own, today)} END"
            if kind == 6:
                cells[f"current_{name}"] = window.latest(own, today)
            if kind == 3:
                changed = f"{window.previous('_valid_from')} IS NOT NULL AND {window.changed([name])}"
                changed += f" AND _valid_from <= {today}" if today else ""
                marks[f"_changed_at_{number}"] = f"CASE WHEN {changed} THEN _valid_from END"
                marks[f"_before_{number}"] = f"CASE WHEN {changed} THEN {window.previous(own)} END"
                latest_change = f"_changed_at_{number} DESC NULLS LAST"
                cells[f"previous_{name}"] = window.first(f"_before_{number}", order=latest_change)
        marked = Query("type_3_changes", f"SELECT s.*, {sql.aliased(marks)} FROM {states} s") if marks else states
        select = sql.listed(sql.names([*fixed, "_valid_from", "_valid_to"]), sql.aliased(cells))
        return Query("by_scd_type", f"SELECT {select} FROM {marked} s", (*fixed, *cells))

    def _unresolved(self, engine: Engine) -> dict[str, str]:
        """References to other dimensions start as unknown, and are set once every dimension has its rows."""
        return {role.column: engine.cast(str(UNKNOWN), "integer") for role in self.roles.values()}

    def defaults(self, engine: Engine) -> dict[str, str]:
        """The attributes and the interval of a member of which nothing is known."""
        cells = {name: values.default(engine, value) for name, value in self.derivation.values.items()}
        for name, kind in self.scd.items():
            if kind in COMPANION:
                null = engine.cast("NULL", self.table.columns[name])
                cells[COMPANION[kind] + name] = cells[name] if kind == 6 else null
        cells |= self._unresolved(engine)
        return {name: cells[name] for name in self.attributes} | {"valid_from": MIN, "valid_to": MAX}

    def _unknown_member(self, run: Run) -> dict[str, str]:
        cells = {self.surrogate: run.engine.cast(str(UNKNOWN), "integer")}
        cells |= {name: run.engine.cast("NULL", self.table.columns[name]) for name in self.key}
        return cells | self.defaults(run.engine) | dict.fromkeys(FLAGS, "FALSE")

    def match(self, run: Run, keys: KeySet) -> Match:
        given = OLD_KEY if self.old_keys else None
        if keys.is_new and not self.inferred.exist(run):
            return Match(None, (*self.key, "valid_from"), ordinal=next(iter(self._ordinal(keys)), None), given=given)
        stored = run.rows_of(keys, self.table, self.key, self.is_real)
        if self._only_extends(run, keys):
            extension = Extension(self.key, "valid_to", ENDED)
            return Match(stored, (*self.key, "valid_from"), has_row_ids=True, extension=extension)
        if self.old_keys:
            match = self.by_start(self.old_keys.marked(run, stored))
            return match._replace(same=(*match.same, OLD_KEY), given=given)
        return self.by_start(stored, is_extended=keys.delta.is_extended and not self._is_cut)._replace(has_row_ids=True)

    def by_start(self, stored: str, *, is_extended: bool = False) -> Match:
        """Rows that start at the same time with the same type 2 values are the same row.

        If timelines were only extended, the same start implies the same values, and these need not be read.
        """
        references = tuple(role.column for role in self.roles.values())
        ignored, same = (references + self.versioned, ()) if is_extended else (references, self.versioned)
        return Match(stored, (*self.key, "valid_from"), same, ignored, remembered=("valid_to",))

    def reused_keys(self, run: Run, changes: Changes) -> list[WorkTable]:
        successors = self.inferred.replace_all_time_rows(run, changes)
        return [*successors, *self.keys_of_overlapping_rows(run, changes, self.may_reuse_key)]

    def keys_of_overlapping_rows(self, run: Run, changes: Changes, condition: str = "TRUE") -> list[WorkTable]:
        """Pair new and deleted rows with equal type 2 values. If stored values may be outdated, then pair the rest."""
        if not (changes.has("I") and changes.has("D")):
            return []
        columns = f"{sql.names([*self.key, *self.versioned])}, valid_from AS _valid_from"
        new = f"(SELECT {columns}, valid_to AS _valid_to FROM {changes.marked('I')} c WHERE {condition})"
        old = f"""(SELECT {columns}, _old_valid_to AS _valid_to, {quote(self.surrogate)} AS _key
                   FROM {changes.marked("D")} c WHERE {condition})"""
        is_long = self.has_long_history(run)
        pairs = writing.overlaps(run.engine, new, old, self.key, self.versioned, long_history=is_long)
        preferences = ("_is_same", "_is_compatible", "TRUE") if run.is_outdated(self) else ("_is_same",)
        return writing.match_one_to_one(run.engine, pairs, self.key, "valid_from", preferences)

    def written(self, run: Run, keys: KeySet, changes: Changes) -> None:
        if changes:
            run.mark_changed(self.table, KeySet(changes.rows.name if changes.rows else keys.relation))
        self.inferred.note_vacated_times(run, changes)
        self.require_old_keys(run, changes)

    def require_old_keys(self, run: Run, changes: Changes) -> None:
        if self.old_keys and changes.has("I"):
            self.old_keys.require_delivery(run)

    def has_long_history(self, run: Run) -> bool:
        """Whether a member may have very many rows, as it does if each row of a one-to-many lookup starts one."""
        derivation = self.derivation
        read_by = [derivation.where, *(derivation.values[name].expression for name in self.versioned)]
        has_totals = any(expression.totals for expression in read_by if expression)
        return has_totals or any(map(run.has_long_history, derivation.tables))

    def changed_members(self, run: Run, role: Role) -> list[str]:
        """Relations of the members whose rows changed, under the names that a role gives them."""
        return [f"(SELECT {role.naming(self.key)} FROM ({keys}) k)" for keys in run.changed_keys(self.table, self.key)]

    def select(self, run: Run) -> str:
        real, columns = self.rows(run, KeySet()), [name for name in self.table.columns if name != self.surrogate]
        parts = [self.unknown.rows(run, KeySet()), real, *self.inferred.needed_rows(run, real)]
        rows = Query("all_rows", sql.union(f"SELECT {sql.names(columns)} FROM {part} r" for part in parts))
        for reference in (node for node in self.model.nodes if isinstance(node, Reference) and node.dimension is self):
            rows = reference.resolved(run, rows, columns, KeySet())
        return f"SELECT {sql.names(columns)} FROM {rows} r"

    def figures(self) -> tuple[object, dict[str, str]]:
        members = Query("members", f"SELECT DISTINCT {sql.names(self.key)} FROM {self.table} WHERE {self.is_real}")
        return members, {"the number of members": "count(*)"}

    def describe(self) -> Lineage:
        derivation, roles = self.derivation, self.roles.values()
        rules = lineage.derived(derivation) | {role.column: role.rule(derivation, "its latest row") for role in roles}
        scd = self.scd | {role.column: self.scd[role.by[0]] for role in roles}
        for column, kind in list(scd.items()):
            rule = rules[column]
            kept = "the last value while the row was open" if column in self.while_open else SCD[kind]
            rules[column] = rule._replace(text=kept.capitalize() if rule.text == COPIED else f"{rule.text}; {kept}")
            if kind in COMPANION:
                text = "Before the last change of" if kind == 3 else "The latest value of"
                rules[COMPANION[kind] + column] = ColumnRule(f"{text} {column}", rule.inputs)
                scd[COMPANION[kind] + column] = kind
        rules |= {key: ColumnRule("Business key", (Input(derivation.origin.table.label, key),)) for key in self.key}
        rules[self.surrogate] = ColumnRule("Surrogate key; -1 is the unknown member")
        calendars = {name: value.form[:4] for name, value in derivation.values.items() if value.form.endswith("_key")}
        notes = lineage.notes_of(derivation, self.declared.where or "")
        notes += ["Holds masters only; facts of duplicates go to their master."] if self.declared.same_as else []
        rules |= {role.column: role.rule(self.derivation, "the row valid during this one") for role in self.followed}
        if old := self.declared.keys_from:
            notes.append(f"Takes over the surrogate keys in {old.source}.{old.column}.")
        notes += ["A member's first row starts at 1900-01-01."] if self.declared.backdate else []
        rules |= lineage.fixed(is_inferred="True if the row stands in for one that a fact needs")
        joins = {role.column: role.table for role in (*roles, *self.followed)} | {
            name: f"mart.dim_{to}" for name, to in calendars.items()
        }
        grain = "version of a member" if self.versioned else "member"
        return self.lineage("dimension", grain, rules, key=self.key, scd=scd, joins=joins, notes=notes)


class Reference(Node):
    """A dimension's column that names the latest real row of another dimension's member.

    It is a step of its own, so that dimensions may refer to each other in a circle.
    """

    owns_table = False

    def __init__(self, dimension: Dimension, role: Role, target: Dimension) -> None:
        self.dimension, self.role, self.target = dimension, role, target
        self.name, self.table = dimension.name, dimension.table
        self.columns = (dimension.surrogate, *dimension.key, role.column)

    def inputs(self) -> Iterable[Node]:
        return [self.dimension, self.target]

    def after(self) -> Iterable[Node]:
        return [self.dimension.unused]

    def affected_keys(self, run: Run) -> list[KeySet]:
        """The rows that changed themselves, and those whose member of the other dimension did."""
        key = self.dimension.key
        concerned = [sql.among(key, "d", f"({keys})") for keys in run.changed_keys(self.table, key)]
        concerned += [sql.among(self.role.by, "d", keys) for keys in self.target.changed_members(run, self.role)]
        selects = [
            f"SELECT {sql.names([*self.columns, *self.role.by])} FROM {self.table} d WHERE {condition}"
            for condition in (["TRUE"] if run.is_rebuilding(self) else concerned)
        ]
        referring = run.engine.work("referring", " UNION ".join(selects)) if selects else None
        return [KeySet(referring.name, input_rows=referring)] if referring else []

    def rows(self, run: Run, keys: KeySet) -> str:
        return self.resolved(run, str(keys.input_rows), self.columns, keys)

    def resolved(self, run: Run, rows: str, columns: Iterable[str], keys: KeySet) -> Query:
        role, target = self.role, self.target
        members = Query(
            f"{target.name}_rows",
            f"""SELECT {role.naming(target.key)}, {quote(target.surrogate)} AS _key, valid_from
                FROM {target.table} WHERE NOT is_inferred""",
        )
        latest = last_of(keys.rows_in(members, role.by), KeyWindow(role.by, "valid_from"), run.horizon(target.table))
        cells = {name: quote(name, "s") for name in columns} | {role.column: f"coalesce(t._key, {UNKNOWN})"}
        joined = f"{rows} s LEFT JOIN {latest} t ON {sql.equal(role.by, 's', 't')}"
        return Query(f"with_{role.column}", f"SELECT {sql.aliased(cells)} FROM {joined}")

    def match(self, run: Run, keys: KeySet) -> Match:
        return Match(keys.relation, only=self.columns)

    def written(self, run: Run, keys: KeySet, changes: Changes) -> None:
        if changes:
            run.mark_changed(self.table, KeySet(str(changes.rows)))


def _by_hub_key(builder: Builder, origin: Origin) -> Lookup:
    by = tuple(copied(builder.origin.columns, origin.key[:1]).values())
    return Lookup(origin=origin, by=by, to=origin.key[:1], many=len(origin.key) > 1, backdate=False)


def _join_satellites(builder: Builder, hk: str) -> tuple[list[str], list[str]]:
    """Offer each of a hub's satellites and rules as a lookup. Gives their names, and their columns."""
    from starvault.tables.satellites import Versioned

    own = {name: node.origin for name, node in builder.model.of(Versioned).items() if node.key[0] == hk}  # type: ignore[type-abstract]
    offered = [
        (name, column)
        for name, origin in own.items()
        for column in origin.columns
        if len(origin.key) == 1 and column not in (*builder.origin.columns, "record_source")
    ]
    times = Counter(column for _, column in offered)
    builder.aliases |= {column: f"{name}.{column}" for name, column in offered if times[column] == 1}
    for name, origin in own.items():
        builder.join(name, _by_hub_key(builder, origin))
    return list(own), list(times)


def _while_a_satellite_has_a_row(
    builder: Builder, satellites: list[str], masters: Origin | None, written: str | None, where: Expression | None
) -> Expression | None:
    """Drop the satellites that nothing reads, and give the condition under which a member of a hub exists."""
    computed = [*builder.values.values(), *(part for lookup in builder.lookups.values() for part in lookup.by)]
    read_by = [expression for expression in (where, *(value.expression for value in computed)) if expression]
    read = {owner(name) for expression in read_by for name in expression.inputs}
    read |= {total.lookup for expression in read_by for total in expression.totals}
    present = []
    for name in satellites:
        lookup = builder.lookups[name]
        key = quote(f"{name}.{lookup.to[0]}")
        if name in read or (any(value.function for value in computed) and not lookup.many):
            present.append(f"count({key}) > 0" if lookup.many else f"{key} IS NOT NULL")
        else:
            del builder.lookups[name]
    conditions = [sql.any_of(sorted(present))] if present else []
    if masters:
        builder.join("_same_as", _by_hub_key(builder, masters))
        conditions.append(f'"_same_as.master_hk" = {quote(masters.key[0])}')
    conditions += [f"({written}\n)"] if written else []
    return builder.namespace.condition(" AND ".join(conditions), builder.place) if conditions else None
