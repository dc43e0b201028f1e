"""Holds the rows that were read against history, by their typed values. That alone decides what is a change."""

from collections.abc import Sequence
from functools import cached_property
from itertools import starmap

from msgspec.structs import replace

from starvault import sql
from starvault.audit.deliveries import Delivery
from starvault.audit.watermarks import of_tenant
from starvault.engines import Engine
from starvault.model.derivation import Source
from starvault.model.read_options import Field, ReadOptions
from starvault.model.settings import as_tuple
from starvault.model.table import Columns
from starvault.runner.values import version_order
from starvault.sources.databases import parcel
from starvault.sources.databases.parcel import kept
from starvault.sources.databases.search import Found
from starvault.sources.erasures import personal_columns, recognise
from starvault.sql import MAX, quote


class Comparison:
    """Each text that it gives names a relation of the local DuckDB. Only `compared` columns can differ."""

    def __init__(
        self,
        engine: Engine,
        source: Source,
        reading: ReadOptions,
        found: Found,
        tenant: str | None,
        compared: Columns,
        loaded: Sequence[Delivery],
        *,
        is_log: bool,
    ) -> None:
        self.engine, self.local, self.source, self.reading = engine, engine.local, source, reading
        self.found, self.tenant, self.compared, self.is_log = found, tenant, compared, is_log
        self.loaded = loaded
        self.key, self.columns = source.key, tuple(source.origin.columns)
        self.raw = kept(self.local, f"SELECT *, row_number() OVER () AS _row FROM {found.rows}")
        self.good = self._without_erased(parcel.typed(self.local, self.raw, reading, self.columns))

    def count(self, relation: str) -> int:
        return int(self.local.rows(f"SELECT count(*) FROM {relation}")[0][0])

    def _without_erased(self, rows: str) -> str:
        """With `_is_deletion`, which is decided before any value is blanked."""
        if not self.key:
            return rows
        recognise(self.engine, self.source, rows, is_local=True)
        deleted = self.source.deleted_when.sql if self.source.deleted_when else "FALSE"
        erased = self.engine.fetch(f"SELECT * FROM {self.source.erased}", self.source.erased.columns)
        cells = {name: quote(name) for name in self.columns}
        cells |= {name: f"CASE WHEN NOT _is_erased THEN {quote(name)} END" for name in self._personal()}
        marks = {"_is_erased": sql.among(self.key, "n", erased), "_is_deletion": f"coalesce({deleted}, FALSE)"}
        marked = f"SELECT *, {sql.aliased(marks)} FROM {rows} n"
        return kept(self.local, f"SELECT {sql.aliased(cells)}, _row, {sql.names(marks)} FROM ({marked})")

    def _personal(self) -> list[str]:
        return [name for name in personal_columns(self.source) if name in self.columns]

    def _history(self, columns: Columns, condition: str) -> str:
        """With `_is_deletion`, `_is_latest` of its key, and `_holds` for a state that lasted any time."""
        marks = {"_is_deletion": "_op = 'D'", "_is_latest": f"_valid_to = {MAX}", "_holds": self.source.origin.holds}
        select = f"SELECT {sql.names(columns)}, {sql.aliased(marks)} FROM {self.source.table} j WHERE {condition}"
        types = {name: self.source.table.columns[name] for name in columns}
        return self.engine.fetch(select, types | dict.fromkeys(marks, "boolean"))

    def _alive(self, columns: Columns, tenant: str | None) -> str:
        own = of_tenant(self.engine, self.source, tenant)
        return self._history(columns, f"_op <> 'D' AND _valid_to = {MAX} AND {own}")

    @cached_property
    def stored(self) -> str:
        """The history of the keys that were read."""
        conditions = [] if self.source.mode == "changes" else [f"_valid_to = {MAX}", "_op <> 'D'"]
        if self.key and self.found.touched:
            typings = [rows for rows, _ in self._typings] if self.source.mode == "append" else [self.good]
            keys = f"({' UNION '.join(f'SELECT DISTINCT {sql.names(self.key)} FROM {rows}' for rows in typings)})"
            conditions.append(sql.among(self.key, "j", self.engine.take(keys, self.source.erased.columns)))
        elif not self.key:
            conditions.append(of_tenant(self.engine, self.source, self.tenant))
        return self._history((*self.columns, "_as_of", "_delivery_id", "_row"), sql.all_of(conditions))

    def _same(self) -> str:
        return sql.all_of(f"{quote(name, 'n')} IS NOT DISTINCT FROM {quote(name, 'j')}" for name in self.compared)

    @cached_property
    def news(self) -> str:
        """The good rows that history lacks."""
        if self.source.mode != "append":
            return kept(self.local, self._new_states())
        return f"(FROM {self.good} ANTI JOIN {self._known} USING (_row))"

    @cached_property
    def _known(self) -> str:
        """The `_row` of each row that need not be delivered."""
        if self.source.mode != "append":
            return f"(SELECT _row FROM {self.good} ANTI JOIN {self.news} USING (_row))"
        return f"(SELECT _row FROM {self._matches}{f' UNION ALL FROM {self._altered}' if self.key else ''})"

    @cached_property
    def _typings(self) -> list[tuple[str, str]]:
        """The rows, typed in each way that events were loaded, each with a condition that selects those events.

        An event keeps the values that it got under the `nulls`, `timezone`, `format` and so on of its day. So a row
        is recognised only if it is typed in the same way. Files had their own spelling, and are tried last.
        """
        by_options: dict[tuple[bool, str], list[Delivery]] = {}
        for delivery in self.loaded:
            by_options.setdefault((delivery.is_extraction, delivery.reading), []).append(delivery)
        today = self._fields(self.reading)
        extractions: dict[tuple[Field, ...], list[Delivery]] = {}
        files: dict[tuple[Field, ...], list[Delivery]] = {}
        for (is_extraction, _), deliveries in by_options.items():
            options = deliveries[0].settings()
            fields = self._fields(options if is_extraction else replace(options, fields=self.reading.fields))
            if fields != today:
                (extractions if is_extraction else files).setdefault(fields, []).extend(deliveries)

        def typing(fields: tuple[Field, ...], deliveries: list[Delivery]) -> tuple[str, str]:
            options = replace(self.reading, fields=self.reading.fields | dict(zip(self.compared, fields, strict=True)))
            rows = self._without_erased(parcel.typed(self.local, self.raw, options, self.columns))
            return rows, f"j._delivery_id IN ({sql.listed(str(delivery.delivery_id) for delivery in deliveries)})"

        return [*starmap(typing, extractions.items()), (self.good, "TRUE"), *starmap(typing, files.items())]

    def _fields(self, options: ReadOptions) -> tuple[Field, ...]:
        types = self.source.stored
        return tuple(replace(parcel.full_field(options, name), type=types[name]) for name in self.compared)

    @cached_property
    def _matches(self) -> str:
        """Pairs each row with a loaded event that has the same values. Equal rows take an event each."""
        matches = "(SELECT 0 AS _row, 0 AS _delivery_id, 0 AS _event_row WHERE FALSE)"
        copy = f"row_number() OVER (PARTITION BY {sql.names(self.compared)} ORDER BY _row) AS _copy"
        for rows, is_loaded_so in self._typings:
            matches = kept(
                self.local,
                f"""WITH n AS (SELECT *, {copy} FROM {rows} ANTI JOIN {matches} USING (_row)),
                         j AS (SELECT *, {copy} FROM {self.stored} j
                               ANTI JOIN {matches} m ON m._delivery_id = j._delivery_id AND m._event_row = j._row
                               WHERE {is_loaded_so})
                    FROM {matches}
                    UNION ALL
                    SELECT n._row, j._delivery_id, j._row FROM n JOIN j ON {self._same()} AND n._copy = j._copy""",
            )
        return matches

    @cached_property
    def _altered(self) -> str:
        """The `_row` of each row that has a loaded event's key, but other values."""
        selects = (
            f"""SELECT _row FROM {rows} n ANTI JOIN {self._matches} USING (_row)
                SEMI JOIN (FROM {self.stored} j WHERE {is_loaded_so}) j ON {sql.equal(self.key, "n", "j")}"""
            for rows, is_loaded_so in self._typings
        )
        return kept(self.local, " UNION ".join(selects))

    def count_changed_events(self) -> int:
        """Without a key, a changed event cannot be told from a removed one, and the count needs every row."""
        return self.count(self._altered) if self.key else self.count(self.stored) - self.count(self._matches)

    def count_gone(self) -> int:
        """A key that was typed in another way when its event was loaded only seems to be gone."""
        gone = self.count(self.gone) if self.gone else 0
        if self.source.mode != "append":
            return gone
        return max(0, min(gone, self.count(self.stored) - self.count(self._known)))

    def _new_states(self) -> str:
        """A log has several rows for a key. Its last must end up as history's latest, so it follows any late one."""
        key, versions = sql.names(self.key), version_order(self.source)
        times = [quote(name) for name in as_tuple(self.source.settings.effective_at)]
        order = sql.listed(self.source.event_order(versions, sql.listed(times)), "_row")
        # Of the stored rows with one version and time, the one delivered last has corrected the others.
        stands = f"row_number() OVER (PARTITION BY {sql.listed(key, versions, times)} ORDER BY _as_of DESC, _row DESC)"
        # A purge may take a log's last row and leave an older one, which is then no change.
        is_marked_gone = sql.all_of(["_is_latest", "_is_deletion", *(f"{part} IS NULL" for part in versions + times)])
        may_be_last = f"{stands} = 1 AND NOT bool_or({is_marked_gone}) OVER (PARTITION BY {key})"
        return f"""
            WITH n AS (SELECT *, lead(_row) OVER (PARTITION BY {key} ORDER BY {order}) IS NULL AS _is_last
                       FROM {self.good}),
                 j AS (SELECT *, {f"{stands} = 1" if self.has_twins else "FALSE"} AS _stands,
                              _is_latest OR {may_be_last if self.is_log else "FALSE"} AS _may_be_last
                       FROM {self.stored}),
                 unseen AS (FROM n ANTI JOIN j
                              ON {self._same()} AND n._is_deletion = j._is_deletion
                             AND CASE WHEN n._is_last THEN j._may_be_last ELSE j._stands OR j._is_latest END)
            FROM unseen WHERE NOT _is_last
            UNION ALL
            FROM n SEMI JOIN unseen USING ({key}) WHERE _is_last"""

    @cached_property
    def has_twins(self) -> bool:
        """Whether a key has several of the rows that were read."""
        return bool(
            self.local.rows(f"SELECT 1 FROM {self.good} GROUP BY {sql.names(self.key)} HAVING count(*) > 1 LIMIT 1")
        )

    def count_removed_states(self) -> int:
        """With business dates: the states before a key's last row that history holds, and the table no longer does."""
        settings = self.source.settings
        if not (settings.business_dates and settings.effective_at) or settings.purged:
            return 0
        key, time = sql.names(self.key), quote(settings.effective_at)
        return self.count(f"""(
            SELECT DISTINCT {key}, {time} FROM {self.stored} j ANTI JOIN {self.good} USING ({key}, {time})
            WHERE _holds AND {time} < (SELECT max({time}) FROM {self.good} n WHERE {sql.equal(self.key, "n", "j")}))""")

    def has_reused_key(self) -> bool:
        """Whether history knows the typed key of a row whose key is new in the database's own spelling."""
        fresh = f"{self.raw} ANTI JOIN {self.found.earlier} USING (_key_hash)" if self.found.earlier else self.raw
        reused = f"{self.good} SEMI JOIN {self.stored} USING ({sql.names(self.key)})"
        return bool(self.local.rows(f"SELECT 1 FROM {reused} WHERE _row IN (SELECT _row FROM {fresh}) LIMIT 1"))

    def former_tenants(self) -> list[str]:
        """The other tenants, as history has it, of the keys that were read."""
        column = quote(self.source.settings.tenant or "")
        moved = f"""
            SELECT DISTINCT j.{column} FROM {self.good} n JOIN {self.stored} j ON {sql.equal(self.key, "n", "j")}
            WHERE j._is_latest AND j.{column} <> n.{column}"""
        return [str(tenant) for (tenant,) in self.local.rows(moved)]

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
        return self.absent_from(self.found.present) if self.found.present and self.key else None

    def absent_from(self, rows: str) -> str:
        present = parcel.typed(self.local, rows, self.reading, self.key)
        return kept(self.local, f"FROM {self.alive} ANTI JOIN {present} USING ({sql.names(self.key)})")

    @cached_property
    def delivered(self) -> str:
        """The news and the bad rows, as they were read."""
        return f"(FROM {self.raw} ANTI JOIN {self._known} USING (_row) ORDER BY _row)"

    def changes(self, gone: str | None) -> str:
        """A query of a partial delivery's rows."""
        selects = [f"SELECT {sql.names(self.columns)} FROM {self.delivered}"]
        if gone:
            selects.append(f"SELECT {parcel.spelled(self.reading, self._identity)}, TRUE AS _deleted FROM {gone}")
        return " UNION ALL BY NAME ".join(selects)

    def dump(self, gone: str | None) -> str:
        """A query of every row. Those that were not read are as history has them."""
        if not self.found.touched:
            return f"SELECT {sql.names(self.columns)} FROM {self.raw}"
        left = " ".join(f"ANTI JOIN {rows} USING ({sql.names(self.key)})" for rows in (self.news, gone) if rows)
        unchanged = f"(FROM {self._alive(self.columns, None)} {left})"
        return f"{self.changes(None)} UNION ALL SELECT {parcel.spelled(self.reading, self.columns)} FROM {unchanged}"

    def fingerprints(self) -> str:
        """Nothing is kept of an erased key's values, not even their hash."""
        if not self.key:
            return self.raw
        erased = f"_row IN (SELECT _row FROM {self.good} WHERE _is_erased)"
        return f"(SELECT _key_hash, CASE WHEN {erased} THEN 0 ELSE _row_hash END AS _row_hash FROM {self.raw})"
