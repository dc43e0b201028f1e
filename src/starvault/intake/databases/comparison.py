"""Holds the rows that were read against history, by their typed values. That alone decides what is a change."""

from functools import cached_property

from starvault import sql
from starvault.audit.watermarks import of_tenant
from starvault.engines import Engine
from starvault.intake.blanking import personal_columns
from starvault.intake.databases import parcel
from starvault.intake.databases.search import Found, kept
from starvault.model.design import Source
from starvault.model.reading import Reading
from starvault.model.table import Columns
from starvault.sql import MAX, quote


class Comparison:
    """Each text that it gives names a relation of the workbench. Only `compared` columns can differ."""

    def __init__(
        self, engine: Engine, source: Source, reading: Reading, found: Found, tenant: str | None, compared: Columns
    ) -> None:
        self.engine, self.bench, self.source, self.reading = engine, engine.workbench, source, reading
        self.found, self.tenant, self.compared = found, tenant, compared
        self.key, self.columns = source.key, tuple(source.origin.columns)
        self.raw = kept(self.bench, f"SELECT *, row_number() OVER () AS _row FROM {found.rows}")
        self.good = self._without_erased(parcel.typed(self.bench, self.raw, reading, self.columns))

    def count(self, relation: str) -> int:
        return int(self.bench.rows(f"SELECT count(*) FROM {relation}")[0][0])

    def _without_erased(self, rows: str) -> str:
        if not self.key:
            return rows
        erased = self.engine.fetch(f"SELECT * FROM {self.source.erased}", self.source.erased.columns)
        cells = {name: quote(name) for name in self.columns}
        cells |= {name: f"CASE WHEN NOT _is_erased THEN {quote(name)} END" for name in self._personal()}
        marked = f"SELECT *, {sql.among(self.key, 'n', erased)} AS _is_erased FROM {rows} n"
        return kept(self.bench, f"SELECT {sql.aliased(cells)}, _row, _is_erased FROM ({marked})")

    def _personal(self) -> list[str]:
        return [name for name in personal_columns(self.source) if name in self.columns]

    def _history(self, columns: Columns, condition: str) -> str:
        """With `_is_deletion`, and `_is_latest` of its key."""
        marks = {"_is_deletion": "_op = 'D'", "_is_latest": f"_valid_to = {MAX}"}
        select = f"SELECT {sql.names(columns)}, {sql.aliased(marks)} FROM {self.source.table} j WHERE {condition}"
        return self.engine.fetch(
            select, {name: self.source.stored[name] for name in columns} | dict.fromkeys(marks, "boolean")
        )

    def _alive(self, columns: Columns, tenant: str | None) -> str:
        own = of_tenant(self.engine, self.source, tenant)
        return self._history(columns, f"_op <> 'D' AND _valid_to = {MAX} AND {own}")

    @cached_property
    def stored(self) -> str:
        """The history of the keys that were read."""
        conditions = [f"_valid_to = {MAX}"] if self.source.mode == "snapshot" else []
        if self.key and self.found.touched:
            keys = f"(SELECT DISTINCT {sql.names(self.key)} FROM {self.good})"
            conditions.append(sql.among(self.key, "j", self.engine.take(keys, self.source.erased.columns)))
        return self._history(self.columns, sql.all_of(conditions))

    def _same(self) -> str:
        return sql.all_of(f"{quote(name, 'n')} IS NOT DISTINCT FROM {quote(name, 'j')}" for name in self.compared)

    @cached_property
    def news(self) -> str:
        """The good rows that history lacks."""
        if self.source.mode != "append":
            return kept(self.bench, self._new_states())
        if self.key:
            return kept(self.bench, f"FROM {self.good} n ANTI JOIN {self.stored} j ON {sql.equal(self.key, 'n', 'j')}")
        copy = f"*, row_number() OVER (PARTITION BY {sql.names(self.compared)}) AS _copy"
        return kept(
            self.bench,
            f"""FROM (SELECT {copy} FROM {self.good}) n
                ANTI JOIN (SELECT {copy} FROM {self.stored}) j ON {self._same()} AND n._copy = j._copy""",
        )

    def _new_states(self) -> str:
        """A log has several rows for a key. Its last must end up as history's latest, so it follows any late one."""
        asked, key = self.source.settings, sql.names(self.key)
        order = sql.listed(
            (f"{quote(name)} DESC NULLS LAST" for name in self.source.version),
            f"{quote(asked.effective_at)} DESC NULLS FIRST" if asked.effective_at else "",
            "_row DESC",
        )
        deleted = self.source.deleted_when.sql if self.source.deleted_when else "FALSE"
        return f"""
            WITH n AS (SELECT *, coalesce({deleted}, FALSE) AS _is_deletion,
                              row_number() OVER (PARTITION BY {key} ORDER BY {order}) = 1 AS _is_last
                       FROM {self.good}),
                 unseen AS (FROM n ANTI JOIN {self.stored} j
                              ON {self._same()} AND n._is_deletion = j._is_deletion AND n._is_last <= j._is_latest)
            FROM unseen WHERE NOT _is_last
            UNION ALL
            FROM n SEMI JOIN unseen USING ({key}) WHERE _is_last"""

    def altered(self) -> str:
        """The events that an append source has changed since they were loaded."""
        return f"""(SELECT 1 FROM {self.good} n JOIN {self.stored} j ON {sql.equal(self.source.key, "n", "j")}
                    WHERE NOT {self._same()})"""

    def former_tenants(self) -> list[str]:
        """The other tenants, as history has it, of the keys that were read."""
        column = quote(self.source.settings.tenant or "")
        moved = f"""
            SELECT DISTINCT j.{column} FROM {self.good} n JOIN {self.stored} j ON {sql.equal(self.key, "n", "j")}
            WHERE j._is_latest AND j.{column} <> n.{column}"""
        return [str(tenant) for (tenant,) in self.bench.rows(moved)]

    @cached_property
    def _identity(self) -> Columns:
        return tuple(dict.fromkeys(filter(None, (*self.key, self.source.settings.tenant))))

    @cached_property
    def alive(self) -> str:
        """The tenant's keys that history holds as not deleted."""
        return self._alive(self._identity, self.tenant)

    @cached_property
    def gone(self) -> str | None:
        """Those of them that the source no longer has. A row that is rejected is still there."""
        if not self.found.present or not self.key:
            return None
        present = parcel.typed(self.bench, self.found.present, self.reading, self.key)
        return kept(self.bench, f"FROM {self.alive} ANTI JOIN {present} USING ({sql.names(self.key)})")

    @cached_property
    def delivered(self) -> str:
        """The news and the bad rows, as they were read."""
        known = f"(FROM {self.good} ANTI JOIN {self.news} USING (_row))"
        return f"(FROM {self.raw} ANTI JOIN {known} USING (_row) ORDER BY _row)"

    def contents(self, gone: str | None) -> str:
        """What the delivery holds. A dump is whole, so the rows that stay as they are come from history."""
        selects = [f"SELECT {sql.names(self.columns)} FROM {self.delivered}"]
        if self.source.mode == "snapshot":
            left = " ".join(f"ANTI JOIN {rows} USING ({sql.names(self.key)})" for rows in (self.news, gone) if rows)
            unchanged = f"(FROM {self._alive(self.columns, None)} {left})"
            selects.append(f"SELECT {parcel.spelled(self.reading, self.columns)} FROM {unchanged}")
        elif gone:
            selects.append(f"SELECT {parcel.spelled(self.reading, self._identity)}, TRUE AS _deleted FROM {gone}")
        return " UNION ALL BY NAME ".join(selects)

    def fingerprints(self) -> str:
        """Nothing is kept of an erased key's values, not even their hash."""
        if not self.key:
            return self.raw
        erased = f"_row IN (SELECT _row FROM {self.good} WHERE _is_erased)"
        return f"(SELECT _key_hash, CASE WHEN {erased} THEN 0 ELSE _row_hash END AS _row_hash FROM {self.raw})"
