"""Satellites: the history of some columns of a hub or a link, with equal neighbours merged."""

from collections.abc import Iterable, Iterator, Sequence

from starvault import sql
from starvault.derivation import origin_keys, origin_states, with_derived_columns
from starvault.derivation.builder import Builder, copied, phrase, summaries, types_of
from starvault.model import Columns, Derivation, Origin, Table, YamlPath, settings
from starvault.model.table import INTERVAL, columns_of, layout
from starvault.runner import Changes, Delta, Extension, KeySet, Match, Model, Node, Run
from starvault.runner.lineage import ColumnRule, Lineage
from starvault.sql import Query, quote
from starvault.sql.intervals import ENDED, KeyWindow, merged, next_versions
from starvault.tables.hashing import hashing_of
from starvault.tables.hubs import LOADED, Hub, load_stamps, vault_table
from starvault.tables.links import HubReference, Link

CLOSING = ("valid_to", "is_current", "is_deleted")
PROVENANCE = {"record_source": "text", "delivery_id": "integer", "source_row": "integer"}
STAMPS = LOADED | {"updated_run_id": "integer"}
VERSION = INTERVAL | {"is_current": "boolean", "is_deleted": "boolean", "hashdiff": "text"} | PROVENANCE | STAMPS


def build(model: Model, entries: dict[str, settings.Satellite], place: YamlPath) -> Iterator[Node]:
    return (Satellite(model, name, declared, place / name) for name, declared in entries.items())


class Versioned(Node):
    """What satellites and rules share: a timeline of versions for each parent, which other tables can look up."""

    derivation: Derivation
    stamps = tuple(STAMPS)
    is_looked_up = False  # by a rule, which may need its rows as they were

    def lay_out(self, model: Model, table: Table, key: Columns, origin: Table) -> None:
        columns = {name: kind for name, kind in table.columns.items() if name not in VERSION or name == "record_source"}
        self.table, self.key, self.hashing = table, key, hashing_of(model.settings.vault)
        self.origin = Origin(table=table, key=key, columns=columns, start="valid_from", end="valid_to")
        if origin.label in model.business_dated:
            model.business_dated.add(table.label)
        elif model.may_be_pending(origin):
            model.reading_dated.add(table.label)

    def versions(self, run: Run, states: str, window: KeyWindow, compared: Sequence[str]) -> Query:
        """A version's provenance is that of its first state. So are a view's stamps."""
        carry = [*window.key, *compared, *PROVENANCE, *(STAMPS if self.is_view else ())]
        versions = merged(states, window, compared, carry, keep_last=False, today=run.horizon(self.table))
        return self.stamped(run, versions)

    def stamped(self, run: Run, versions: str, *more: str) -> Query:
        """Versions as the table's rows, with some `more` of their columns."""
        cells = {name: quote(name) for name in (*self.table.columns, *more)} | self._hashdiff(run)
        if not self.is_view:
            cells |= (stamps := load_stamps(run)) | {"updated_run_id": stamps["inserted_run_id"]}
        return Query("with_hashdiff", f"SELECT {sql.aliased(cells)} FROM {versions} v")

    def _hashdiff(self, run: Run) -> dict[str, str]:
        hashed = {name: self.table.columns[name] for name in self.table.hashdiff}
        return {"hashdiff": self.hashing.hashdiff(run.engine, hashed)}

    def match(self, run: Run, keys: KeySet) -> Match:
        stored = None if keys.is_new else run.rows_of(keys, self.table, self.key)
        if stored and keys.relation and self.is_looked_up:
            stored = run.engine.work("stored", f"SELECT * FROM {stored} s").name
        if keys.delta.ended:
            extension = Extension(self.key, "valid_to", ENDED)
            return Match(stored, refreshed=("updated_run_id",), has_row_ids=True, extension=extension)
        # Where timelines were only extended, a stored version can only be closed.
        unchanged = (name for name in self.table.columns if name not in (*self.table.key, *CLOSING))
        ignored = tuple(unchanged if keys.delta.is_extended else STAMPS)
        computed = self._hashdiff(run) if keys.delta.is_extended and not run.row_limit else {}
        return Match(stored, ignored=ignored, refreshed=("updated_run_id",), has_row_ids=True, computed=computed)

    def written(self, run: Run, keys: KeySet, changes: Changes) -> None:
        if changes:
            parents = str(changes.rows) if keys.delta.ended else keys.relation
            run.mark_changed(self.table, KeySet(parents, keys.is_new, Delta(before=changes.stored)))

    def lineage_of_versions(self, kind: str, rules: dict[str, ColumnRule], parent: Hub | Link) -> Lineage:
        scd, joins = dict.fromkeys(self.table.hashdiff, 2), {parent.hk: parent.table.label}
        rules = rules | {"hashdiff": ColumnRule(f"{self.hashing.title} of the row's columns")}
        return self.lineage(kind, "version", rules, key=self.key, scd=scd, joins=joins)


class Satellite(Versioned):
    def __init__(self, model: Model, name: str, declared: settings.Satellite, place: YamlPath) -> None:
        self.name, self.declared, self.description = name, declared, declared.description
        self.source = source = (place / "source").pick("source", declared.source, model.readable)
        known, where = source.origin.columns, declared.where
        self.parent: Hub | Link
        if declared.hub and not declared.link:
            self.parent = hub = (place / "hub").pick("hub", declared.hub, model.of(Hub))
            if not (by := declared.by or hub.declared.from_.get(source.name)):
                raise place.error(
                    f"the hub does not say where {source.name} holds its key. Add it to the hub's `from`."
                )
            self.by = hub.add_feed(source, by, None, place / "by")
        elif declared.link and not declared.hub:
            self.parent = link = (place / "link").pick("link", declared.link, model.of(Link))
            if link.source is not source:
                raise (place / "source").error(f"a link's satellite reads the link's source, {link.source.name}.")
            self.by = (*link.parts, *copied(known, link.event_key).values())
            where = " AND ".join(f"({text}\n)" for text in (where, link.declared.where) if text)
        else:
            raise place.error("a satellite needs either a `hub` or a `link`.")
        hk, child_key = self.parent.hk, columns_of(declared.child_key, known, place / "child_key")
        held = {part.expression.column for part in self.by if part.expression}
        if lacking := [column for column in source.origin.key if column not in held and column not in child_key]:
            remedy = f"Add `child_key: {lacking[0]}`." if source.key else f"Give {source.name} a `key`."
            raise place.error(f"one parent could have several rows of {source.name} at once. {remedy}")
        everything = [column for column in known if column not in (*held, *source.control)]
        chosen = everything if declared.columns is None else columns_of(declared.columns, known, place / "columns")
        builder = Builder(model, source.origin, place)
        for column, value in copied(known, list(dict.fromkeys([*child_key, *chosen]))).items():
            builder.add(column, value, column in child_key and "child key")
        key = (hk, *(column for column in child_key if column in source.key))
        columns = layout(place, {hk: self.parent.key_type}, types_of(builder.values), VERSION)
        hashdiff = tuple(column for column in builder.values if column not in key)
        self.lay_out(model, vault_table(f"sat_{name}", columns, (*key, "valid_from"), (), hashdiff), key, source.table)
        self.derivation = builder.build(self.table.name, builder.condition(where))
        parent = phrase(f"{hk} by {summaries(self.by)}", *child_key, self.hashing.definition)
        self.definition = builder.definition | {"parent": parent}

    def inputs(self) -> Iterable[Node | Table]:
        return [self.source.table, *([self.parent] if self.parent.is_numbered else [])]

    def _states(self, run: Run, keys: KeySet) -> str:
        """The source's states for some of its keys, each with its parent's key."""
        parent, states = self.parent, origin_states(self.derivation, keys, "_delivery_id", "_row")
        if isinstance(parent, Link):
            states = parent.with_link_key(run, states)
        else:
            states = parent.with_hub_key(run, states, self.by, parent.hk)
        derived = with_derived_columns(run, self.derivation, keys, states, (parent.hk, "_delivery_id", "_row"))
        source = run.engine.cast(run.engine.literal(self.source.name), "text")
        provenance = f"{source} AS record_source, _delivery_id AS delivery_id, _row AS source_row"
        return Query("with_provenance", f"SELECT s.*, {provenance} FROM {derived} s")

    def affected_keys(self, run: Run) -> list[KeySet]:
        """The parents that the source's changed keys have, or had."""
        key_sets = []
        read = None if self.parent.is_numbered else [*self.by, self.derivation.where, *self.derivation.values.values()]
        for keys in origin_keys(run, self, self.source.origin, read):
            if keys.delta.ended and not (self.parent.is_numbered or run.horizon(self.table)):
                key_sets.append(keys._replace(relation=self._next_versions(run, keys)))
                continue
            keys = keys._replace(delta=keys.delta._replace(ended=None))
            states, parents, before = self._states(run, keys), None, keys.delta.before
            if keys.relation:
                parents = states = run.engine.work("states", f"SELECT * FROM {states} s").name
            if keys.relation and before and not keys.delta.is_extended:
                key, earlier = sql.names(self.key), self._states(run, keys._replace(delta=Delta(rows=before)))
                both = f"SELECT {key} FROM {states} s UNION SELECT {key} FROM {earlier} s"
                parents = run.engine.work("parents", both).name
            key_sets.append(keys._replace(relation=parents, input_rows=states))
        return self.parent.merged_key_sets(run, self.source, key_sets, self.key)

    def _next_versions(self, run: Run, keys: KeySet) -> Query:
        """Where each key got one new state, only that and the one that it ended are read."""
        ended, added = (self._states(run, own) for own in keys.at_ends())
        compared = self.table.hashdiff
        versions = next_versions(ended, added, self.key, compared, [*self.key, *compared, *PROVENANCE])
        return Query("next_rows", f"SELECT * FROM {versions} v", computed_once=True)

    def rows(self, run: Run, keys: KeySet) -> str:
        if keys.delta.ended:
            return self.stamped(run, str(keys.relation), "_is_added", "_end")
        states, window = keys.input_rows or self._states(run, keys), KeyWindow(self.key, single=keys.delta.is_single)
        return self.versions(run, str(states), window, self.table.hashdiff)

    def describe(self) -> Lineage:
        parent = self.parent
        key = parent.rule() if isinstance(parent, Link) else HubReference(parent, self.by).rule(self.source.table)
        return self.lineage_of_versions("satellite", {parent.hk: key}, parent)
