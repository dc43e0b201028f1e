"""Bridges: a many-to-many relation between dimension rows over time, weighted for each row of the first."""

from collections.abc import Iterable, Iterator

from starvault import sql
from starvault.derivation import origin_states, with_derived_columns
from starvault.derivation.builder import Builder, copied, phrase, spelled_out, types_of
from starvault.derivation.lookups import Joiner
from starvault.errors import StarvaultError
from starvault.model import Derivation, Origin, Table, Value, YamlPath, settings
from starvault.model.derivation import Lookup
from starvault.model.expressions import meaning
from starvault.model.table import INTERVAL, layout, mart_table
from starvault.model.types import is_number
from starvault.runner import Delta, KeySet, Model, Node, Run, lineage, values
from starvault.runner.lineage import Lineage
from starvault.sql import MIN, Query, quote
from starvault.sql.intervals import KeyWindow, covered, merged, split_at_bounds
from starvault.tables.dimensions import Dimension
from starvault.tables.roles import UNKNOWN, Role, add_role, spelled_out_roles

WEIGHT_PLACES = 12


def build(model: Model, entries: dict[str, settings.Bridge], place: YamlPath) -> Iterator[Node]:
    return (Bridge(model, name, declared, place / name) for name, declared in entries.items())


class Bridge(Node):
    derivation: Derivation

    def __init__(self, model: Model, name: str, declared: settings.Bridge, place: YamlPath) -> None:
        self.name, self.declared, self.description = name, declared, declared.description
        builder = Builder(model, (place / "source").pick("source", declared.source, model.readable).origin, place)
        entries = spelled_out_roles(declared.dimensions, place / "dimensions")
        roles = [add_role(builder, role, entry, place / "dimensions" / role) for role, entry in entries.items()]
        if len(roles) < 2 or not all(role.by for role in roles):
            raise (place / "dimensions").error("a bridge joins two or more of the model's own dimensions.")
        self.dimensions = {role: model.of(Dimension)[role.dimension] for role in roles}
        self.first, self.key = roles[0], roles[0].by
        keys = {role.column: "integer" for role in roles}
        member = {column: builder.values[column].type for column in self.key}
        self.parts = tuple(builder.values)  # the business keys
        for attribute, entry in spelled_out(declared.attributes, settings.Value, place / "attributes").items():
            builder.add(attribute, builder.value(attribute, entry, place / "attributes" / attribute))
        self.attributes = {name: value.type for name, value in builder.values.items() if name not in self.parts}
        self._add_weight(builder, place / "weight")
        # One pair may be related in several ways at once, so a hash of the attributes is part of the key.
        kind = {"_attributes": "text"} if self.attributes else {}
        columns = layout(
            place, keys, self.attributes, INTERVAL, {"weight": f"decimal(19,{WEIGHT_PLACES})"}, member, kind
        )
        indexes = [self.key, *((role.column,) for role in roles[1:])]
        self.table = mart_table(f"bridge_{name}", columns, (*keys, *kind, "valid_from"), indexes, declared, place)
        self.derivation = builder.build(self.table.name, builder.condition(declared.where))
        first = self.dimensions[self.first]
        self.is_backdated = declared.backdate and (first.declared.backdate or not first.versioned)
        self.definition = builder.definition | {"dimensions": phrase(*entries)}
        self.definition["backdate"] = str(self.is_backdated).lower()

    def _add_weight(self, builder: Builder, place: YamlPath) -> None:
        """With a weight, each row of the source counts. Without, equal relations count once."""
        builder.definition["weight"] = "equal"
        if self.declared.weight is None:
            return
        expression = builder.namespace.expression(str(self.declared.weight), place)
        if not is_number(expression.type):
            raise place.error(f"`{expression.written}` gives {expression.type}. Write a number.")
        builder.add_part("_weight", Value(type="decimal(38,12)", expression=expression, default=0))
        builder.definition["weight"] = meaning(expression)
        for number, part in enumerate(copied(builder.origin.table.columns, builder.origin.key).values()):
            builder.add_part(f"_source_key_{number}", part)

    def inputs(self) -> Iterable[Table]:
        return [*self.derivation.tables, *(dimension.table for dimension in self.dimensions.values())]

    def _relations(self, run: Run, journal: str | None = None) -> Query:
        """Which business keys are related, and when."""
        keys = KeySet(delta=Delta(rows=journal))
        return with_derived_columns(run, self.derivation, keys, origin_states(self.derivation, keys), ())

    def affected_keys(self, run: Run) -> list[KeySet]:
        """Members of the first dimension. A new master can move any of them."""
        origin, *lookups = self.derivation.tables
        if run.is_rebuilding(self) or any(map(run.changed, lookups)):
            return run.all_keys(self) or [KeySet()]
        if not any(map(run.changed, self.inputs())):
            return []
        member, everything = sql.names(self.key), self._relations(run)
        journals = [rows for keys in run.changed(origin) for rows in keys.before_and_after(self.derivation.origin)]
        selects = [f"SELECT {member} FROM {self._relations(run, rows)} r" for rows in journals]
        selects += [
            f"SELECT {member} FROM {everything} r WHERE {sql.among(role.by, 'r', members)}"
            for role, dimension in self.dimensions.items()
            for members in dimension.changed_members(run, role)
        ]
        members = run.engine.work("members", f"SELECT DISTINCT * FROM ({sql.union(selects)}) m").name
        return [KeySet(members, input_rows=everything)]

    def rows(self, run: Run, keys: KeySet) -> str:
        """The relations, cut by each dimension's rows. Where the first has none, there is nothing to share out."""
        relations = keys.rows_in(keys.input_rows or self._relations(run), self.key)
        rows = Query("relations", f"SELECT * FROM {relations} r", tuple(self.derivation.values))
        for role in list(self.dimensions)[1:]:
            rows = self._with_key(run, role, rows)
        rows = self._with_key(run, self.first, self._backdated(rows) if self.is_backdated else rows)
        keyed = Query("keyed_relations", f"SELECT * FROM {rows} r WHERE {quote(self.first.column)} <> {UNKNOWN}")
        return self._weighted(run, keyed, rows.columns)

    def _with_key(self, run: Run, role: Role, rows: Query) -> Query:
        """Cut the rows where a role's dimension rows change, and add their keys."""
        dimension = self.dimensions[role]
        origin = Origin(table=dimension.table, key=dimension.key, columns={}, start="valid_from", end="valid_to")
        by = tuple(copied(types_of(self.derivation.values), role.by).values())
        lookup, key = Lookup(origin=origin, by=by, to=dimension.key, backdate=False), f"dimension.{dimension.surrogate}"
        cut = Joiner(run, (), at_point=False, only_named=True).join(rows, dimension.name, lookup, {key: "integer"})
        cells = f"{sql.names(rows.columns)}, coalesce({quote(key)}, {UNKNOWN}) AS {quote(role.column)}"
        select = f"SELECT {cells}, _valid_from, _valid_to FROM {cut} r"
        return Query(f"with_{role.column}", select, (*rows.columns, role.column))

    def _backdated(self, rows: Query) -> Query:
        """Let each member's earliest rows start when it does: at MIN, unless it has a key that another had before."""
        dimension, born = self.dimensions[self.first], f"SELECT r.*, {MIN} AS _since FROM {rows} r"
        if dimension.lifespan:
            born = f"""
                SELECT r.*, h._since FROM {rows} r
                JOIN (SELECT {self.first.naming(dimension.key)}, _since, _until
                      FROM {dimension.derivation.origin.table}) h
                  ON {sql.equal(self.key, "r", "h")} AND h._since <= r._valid_from AND r._valid_from < h._until"""
        earliest = KeyWindow([*self.key, "_since"]).first("_valid_from")
        start = f"CASE WHEN _valid_from = {earliest} THEN _since ELSE _valid_from END"
        select = f"SELECT {sql.names(rows.columns)}, {start} AS _valid_from, _valid_to FROM ({born}) b"
        return Query("backdated", select, rows.columns)

    def _weighted(self, run: Run, relations: str, columns: tuple[str, ...]) -> str:
        """Shares by weight, or else equal. What rounding leaves goes to the smallest business key, so they sum to 1."""
        engine, whole, keys = run.engine, 10**WEIGHT_PLACES, [role.column for role in self.dimensions]
        distinct = run.keep("distinct_relations", f"SELECT * FROM {covered(relations, columns)} r")
        pieces = split_at_bounds(distinct, columns, columns, distinct, [self.first.column])
        together = f"PARTITION BY {quote(self.first.column)}, _valid_from"
        order = [f"{quote(part)} NULLS LAST" for part in (*self.parts, *self.attributes)]
        share, summed = engine.cast(f"({whole} - {whole} % _count) / _count", "integer"), ""
        if "_weight" in columns:
            self._refuse_negative(run, distinct)
            order.insert(0, "CASE WHEN _weight > 0 THEN 0 ELSE 1 END")
            ratio = f"{engine.cast('_weight', 'float')} / {engine.cast('_total', 'float')}"
            rounded = engine.cast(f"floor({ratio} * {whole} + 0.5)", "integer")
            share = f"CASE WHEN _total = 0 THEN {share} ELSE {rounded} END"
            summed = f", sum(_weight) OVER ({together}) AS _total"
        counted = Query(
            "counted",
            f"""SELECT p.*, count(*) OVER ({together}) AS _count{summed},
                       row_number() OVER ({together} ORDER BY {sql.listed(order)}) AS _rank
                FROM {pieces} p""",
        )
        rest = f"{whole} - sum({share}) OVER ({together})"
        shares = Query(
            "shares", f"SELECT c.*, {share} + CASE WHEN _rank = 1 THEN {rest} ELSE 0 END AS _units FROM {counted} c"
        )
        units = engine.cast("sum(_units)", "decimal(19,0)")
        weight = engine.cast(f"{units} * {1 / whole:.{WEIGHT_PLACES}f}", self.table.columns["weight"])
        carried = [*keys, *self.key, *self.attributes]
        group, cells = sql.names([*carried, "_valid_from", "_valid_to"]), {"weight": weight}
        cells |= {"_attributes": values.row_hash(engine, self.attributes)} if self.attributes else {}
        weighted = Query("weighted", f"SELECT {group}, {sql.aliased(cells)} FROM {shares} c GROUP BY {group}")
        return merged(weighted, KeyWindow(self.table.key[:-1]), ["weight"], [*carried, *cells], keep_last=False)

    def _refuse_negative(self, run: Run, relations: str) -> None:
        negative = (
            f"SELECT {sql.names(self.parts)} FROM {relations} r WHERE _weight < 0 ORDER BY {sql.names(self.parts)}"
        )
        for parts in [] if run.is_explaining else run.engine.rows(f"{negative} LIMIT 1"):
            raise StarvaultError(
                f"{self.table.label}: `{self.declared.weight}` is negative for {', '.join(map(str, parts))}."
                " Nothing was published. Correct the file, or the bridge's `weight`."
            )

    def figures(self) -> tuple[object, dict[str, str]]:
        keys, joins = dict[str, str](), []
        for number, (role, dimension) in enumerate(self.dimensions.items()):
            alias = f"d{number}"
            keys |= {part: quote(name, alias) for part, name in zip(role.by, dimension.key, strict=True)}
            is_member = f"{quote(dimension.surrogate, alias)} = {quote(role.column, 'b')}"
            joins.append(f"JOIN {dimension.table} {alias} ON {is_member}")
        joined = f"{self.table} b {' '.join(joins)} GROUP BY {sql.listed(keys.values())}"
        relations = Query("relations", f"SELECT max(b.weight) AS weight FROM {joined}")
        shares = {} if self.declared.weight is None else {"a checksum of its weights": "sum(weight * weight)"}
        return relations, {"the number of relations": "count(*)"} | shares

    def describe(self) -> Lineage:
        rules = {role.column: role.rule(self.derivation, "the row valid in the interval") for role in self.dimensions}
        notes = lineage.notes_of(self.derivation)
        notes += ["Each member's earliest rows start at 1900-01-01."] if self.is_backdated else []
        rules |= lineage.fixed(weight="A share; they sum to 1 for each row of the first dimension")
        joins = {role.column: role.table for role in self.dimensions}
        return self.lineage("bridge", "interval of a relation", rules, joins=joins, notes=notes, measures=("weight",))
