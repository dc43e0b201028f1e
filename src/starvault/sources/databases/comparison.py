"""Compares the rows that were read with history, by their typed values. That alone decides what is a change.

Each text that a comparison gives names a relation of the local DuckDB. In the SQL, `n` is a row that was just read,
and `j` is a row of the journal.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import starmap

from msgspec.structs import replace

from starvault import sql
from starvault.audit.deliveries import Delivery
from starvault.model import Columns, ReadOptions
from starvault.model.read_options import Field
from starvault.model.settings import as_tuple
from starvault.runner.values import version_order
from starvault.sources.databases.table import RowsRead, SourceTable, full_field, missing_columns, temp_table, typed_rows
from starvault.sources.databases.watermarks import of_tenant
from starvault.sources.erasures import blanked_cells, recognise
from starvault.sql import MAX, quote


class Comparison:
    """What the modes share. `raw` holds the rows as text, and `good` those that can be typed. `_row` joins the two."""

    def __init__(self, table: SourceTable, options: ReadOptions, read: RowsRead) -> None:
        self.engine, self.local, self.source, self.tenant = table.engine, table.local, table.source, table.tenant
        self.options, self.read, self.key = options, read, table.source.key
        self.compared = self.columns = tuple(self.source.origin.columns)
        self._key_and_tenant = tuple(dict.fromkeys(filter(None, (*self.key, self.source.settings.tenant))))
        self.raw = temp_table(self.local, f"SELECT *, row_number() OVER () AS _row FROM {read.rows}")
        self.good = self._typed(options)

    def count(self, relation: str) -> int:
        return int(self.local.rows(f"SELECT count(*) FROM {relation}")[0][0])

    def _typed(self, options: ReadOptions) -> str:
        """The good rows, with the values of erased keys blanked. `_is_deletion` is decided before that."""
        source, rows = self.source, typed_rows(self.local, self.raw, options, self.columns)
        if not self.key:
            return rows
        recognise(self.engine, source, rows, is_local=True)
        deleted = source.deleted_when.sql if source.deleted_when else "FALSE"
        erased = self.engine.fetch(f"SELECT * FROM {source.erased}", source.erased.columns)
        cells = blanked_cells(source, self.columns, "m", "_is_erased")
        flags = {"_is_erased": sql.among(self.key, "n", erased), "_is_deletion": f"coalesce({deleted}, FALSE)"}
        flagged = f"SELECT *, {sql.aliased(flags)} FROM {rows} n"
        return temp_table(self.local, f"SELECT {sql.aliased(cells)}, _row, {sql.names(flags)} FROM ({flagged}) m")

    def _history(self, columns: Columns, condition: str) -> str:
        """With `_is_deletion`, `_is_latest` of its key, and `_holds` for a state that lasted any time."""
        flags = {"_is_deletion": "_op = 'D'", "_is_latest": f"_valid_to = {MAX}", "_holds": self.source.origin.holds}
        select = f"SELECT {sql.names(columns)}, {sql.aliased(flags)} FROM {self.source.table} j WHERE {condition}"
        types = {name: self.source.table.columns[name] for name in columns}
        return self.engine.fetch(select, types | dict.fromkeys(flags, "boolean"))

    def _current(self, columns: Columns, tenant: str | None) -> str:
        is_tenants = of_tenant(self.engine, self.source, tenant)
        return self._history(columns, f"_op <> 'D' AND _valid_to = {MAX} AND {is_tenants}")

    def _keys_read(self) -> str:
        return f"SELECT DISTINCT {sql.names(self.key)} FROM {self.good}"

    @cached_property
    def stored(self) -> str:
        """The history of the keys that were read."""
        conditions = [] if self.source.mode == "changes" else [f"_valid_to = {MAX}", "_op <> 'D'"]
        if not self.key:
            conditions.append(of_tenant(self.engine, self.source, self.tenant))
        elif self.read.touched:
            keys = self.engine.take(f"({self._keys_read()})", self.source.erased.columns)
            conditions.append(sql.among(self.key, "j", keys))
        return self._history((*self.columns, "_as_of", "_delivery_id", "_row"), sql.all_of(conditions))

    def _same_values(self) -> str:
        return sql.same(self.compared, "n", "j")

    @cached_property
    def known(self) -> str:
        """The `_row` of each row that history has already."""
        raise NotImplementedError

    @property
    def new(self) -> str:
        """The good rows that history lacks."""
        return f"(FROM {self.good} ANTI JOIN {self.known} USING (_row))"

    @property
    def delivered(self) -> str:
        """The new rows and the bad ones, as they were read."""
        return f"(FROM {self.raw} ANTI JOIN {self.known} USING (_row) ORDER BY _row)"

    @cached_property
    def current_keys(self) -> str:
        """The tenant's keys that history holds as not deleted."""
        return self._current(self._key_and_tenant, self.tenant)

    @cached_property
    def gone(self) -> str | None:
        """Those of them that the table no longer has. A row that is rejected is still there."""
        return self.absent_from(self.read.all_keys) if self.read.all_keys and self.key else None

    def count_gone(self) -> int:
        return self.count(self.gone) if self.gone else 0

    def absent_from(self, rows: str) -> str:
        present = typed_rows(self.local, rows, self.options, self.key)
        return temp_table(self.local, f"FROM {self.current_keys} ANTI JOIN {present} USING ({sql.names(self.key)})")

    def has_reused_key(self) -> bool:
        """Whether history knows the typed key of a row whose key is new as the database writes it."""
        fresh = f"{self.raw} ANTI JOIN {self.read.old_hashes} USING (_key_hash)" if self.read.old_hashes else self.raw
        reused = f"{self.good} SEMI JOIN {self.stored} USING ({sql.names(self.key)})"
        return bool(self.local.rows(f"SELECT 1 FROM {reused} WHERE _row IN (SELECT _row FROM {fresh}) LIMIT 1"))

    def former_tenants(self) -> list[str]:
        """The other tenants, as history has it, of the keys that were read."""
        column = quote(self.source.settings.tenant or "")
        moved = f"""
            SELECT DISTINCT j.{column} FROM {self.good} n JOIN {self.stored} j ON {sql.equal(self.key, "n", "j")}
            WHERE j._is_latest AND j.{column} <> n.{column}"""
        return [str(tenant) for (tenant,) in self.local.rows(moved)]

    def fingerprints(self) -> str:
        """Nothing is kept of an erased key's values, not even their hash."""
        if not self.key:
            return self.raw
        is_erased = f"_row IN (SELECT _row FROM {self.good} WHERE _is_erased)"
        return f"(SELECT _key_hash, CASE WHEN {is_erased} THEN 0 ELSE _row_hash END AS _row_hash FROM {self.raw})"

    def select_changes(self, gone: str | None = None) -> str:
        """The query of a delivery that holds only what changed."""
        selects = [f"SELECT {sql.names(self.columns)} FROM {self.delivered}"]
        if gone:
            selects.append(f"SELECT {_as_text(self.options, self._key_and_tenant)}, TRUE AS _deleted FROM {gone}")
        return " UNION ALL BY NAME ".join(selects)


class StateComparison(Comparison):
    """For `changes` and `snapshot`. In a log that `is_purged`, a key's last row may have left the table."""

    def __init__(self, table: SourceTable, options: ReadOptions, read: RowsRead, *, is_purged: bool) -> None:
        super().__init__(table, options, read)
        self._is_purged = is_purged

    @cached_property
    def known(self) -> str:
        """A log has several rows for a key. Its last must end up as history's latest, so it follows any late one."""
        key, versions = sql.names(self.key), version_order(self.source)
        time = sql.names(as_tuple(self.source.settings.effective_at))
        order = sql.listed(self.source.event_order(versions, time), "_row")
        has_duplicate_keys = self.local.rows(f"SELECT 1 FROM {self.good} GROUP BY {key} HAVING count(*) > 1 LIMIT 1")
        # Of the stored rows with one version and time, the one delivered last has corrected the others.
        same_event = sql.listed(key, versions, time)
        in_force = f"row_number() OVER (PARTITION BY {same_event} ORDER BY _as_of DESC, _row DESC) = 1"
        # A purge may take a log's last row and leave an older one, which is then no change.
        is_undated = (f"{part} IS NULL" for part in (*versions, time) if part)
        was_gone = sql.all_of(["_is_latest", "_is_deletion", *is_undated])
        may_be_last = f"{in_force} AND NOT bool_or({was_gone}) OVER (PARTITION BY {key})"
        known = f"""
            WITH n AS (SELECT *, lead(_row) OVER (PARTITION BY {key} ORDER BY {order}) IS NULL AS _is_last
                       FROM {self.good}),
                 j AS (SELECT *, {in_force if has_duplicate_keys else "FALSE"} AS _in_force,
                              _is_latest OR {may_be_last if self._is_purged else "FALSE"} AS _may_be_last
                       FROM {self.stored}),
                 unseen AS (FROM n ANTI JOIN j
                              ON {self._same_values()} AND n._is_deletion = j._is_deletion
                             AND CASE WHEN n._is_last THEN j._may_be_last ELSE j._in_force OR j._is_latest END)
            SELECT _row FROM n ANTI JOIN unseen USING (_row) WHERE NOT _is_last
            UNION ALL
            SELECT _row FROM n ANTI JOIN unseen USING ({key}) WHERE _is_last"""
        return temp_table(self.local, known)

    def count_removed_states(self) -> int:
        """With business dates: the states before a key's last row that history holds, and the table no longer does."""
        settings = self.source.settings
        if not (settings.business_dates and settings.effective_at) or settings.purged:
            return 0
        key, time = sql.names(self.key), quote(settings.effective_at)
        return self.count(f"""(
            SELECT DISTINCT {key}, {time} FROM {self.stored} j ANTI JOIN {self.good} USING ({key}, {time})
            WHERE _holds AND {time} < (SELECT max({time}) FROM {self.good} n WHERE {sql.equal(self.key, "n", "j")}))""")

    def select_dump(self, gone: str | None) -> str:
        """The query of a delivery that holds every row. Those that were not read are as history has them."""
        if not self.read.touched:
            return f"SELECT {sql.names(self.columns)} FROM {self.raw}"
        others = " ".join(f"ANTI JOIN {rows} USING ({sql.names(self.key)})" for rows in (self.new, gone) if rows)
        unchanged = f"(FROM {self._current(self.columns, None)} {others})"
        return f"{self.select_changes()} UNION ALL SELECT {_as_text(self.options, self.columns)} FROM {unchanged}"


class EventComparison(Comparison):
    """For `append`. An event is not changed by a column that it was loaded without, nor by a changed setting."""

    def __init__(self, table: SourceTable, options: ReadOptions, read: RowsRead, loaded: Sequence[Delivery]) -> None:
        super().__init__(table, options, read)
        alike: dict[tuple[bool, str], list[Delivery]] = {}
        for delivery in loaded:
            alike.setdefault((delivery.is_extraction, delivery.reading), []).append(delivery)
        self._loaded = [(deliveries[0].settings(), deliveries) for deliveries in alike.values()]
        missing = {name for old, _ in self._loaded for name in missing_columns(old, self.columns)}
        self.compared = tuple(name for name in self.columns if name not in missing)

    @cached_property
    def _typings(self) -> list[tuple[str, str]]:
        """The rows, typed in each way that events were loaded, each with a condition that selects those events.

        An event keeps the values that it got under the `nulls`, `timezone`, `format` and so on of its day. So a row
        is recognised only if it is typed in the same way. Files had formats of their own, and are tried last.
        """
        extractions: dict[tuple[Field, ...], list[Delivery]] = {}
        files: dict[tuple[Field, ...], list[Delivery]] = {}
        for old, deliveries in self._loaded:
            is_extraction = deliveries[0].is_extraction
            fields = self._fields(old if is_extraction else replace(old, fields=self.options.fields))
            if fields != self._fields(self.options):
                (extractions if is_extraction else files).setdefault(fields, []).extend(deliveries)

        def typing(fields: tuple[Field, ...], deliveries: list[Delivery]) -> tuple[str, str]:
            options = replace(self.options, fields=self.options.fields | dict(zip(self.compared, fields, strict=True)))
            ids = sql.listed(str(delivery.delivery_id) for delivery in deliveries)
            return self._typed(options), f"j._delivery_id IN ({ids})"

        return [*starmap(typing, extractions.items()), (self.good, "TRUE"), *starmap(typing, files.items())]

    def _fields(self, options: ReadOptions) -> tuple[Field, ...]:
        return tuple(replace(full_field(options, name), type=self.source.stored[name]) for name in self.compared)

    def _keys_read(self) -> str:
        return " UNION ".join(f"SELECT DISTINCT {sql.names(self.key)} FROM {rows}" for rows, _ in self._typings)

    @cached_property
    def _matches(self) -> str:
        """Pairs each row with a loaded event that has the same values. Equal rows take an event each."""
        matches = "(SELECT 0 AS _row, 0 AS _delivery_id, 0 AS _event_row WHERE FALSE)"
        copy = "1" if self.key else f"row_number() OVER (PARTITION BY {sql.names(self.compared)} ORDER BY _row)"
        for rows, is_typed_so in self._typings:
            more = f"""
                WITH n AS (SELECT *, {copy} AS _copy FROM {rows} ANTI JOIN {matches} USING (_row)),
                     j AS (SELECT *, {copy} AS _copy FROM {self.stored} j
                           ANTI JOIN {matches} m ON m._delivery_id = j._delivery_id AND m._event_row = j._row
                           WHERE {is_typed_so})
                FROM {matches}
                UNION ALL
                SELECT n._row, j._delivery_id, j._row FROM n JOIN j ON {self._same_values()} AND n._copy = j._copy"""
            matches = temp_table(self.local, more)
        return matches

    @cached_property
    def known(self) -> str:
        """Also a row that has a loaded event's key, but other values."""
        selects = [f"SELECT _row FROM {self._matches}"]
        for rows, is_typed_so in self._typings if self.key else ():
            events = f"(FROM {self.stored} j WHERE {is_typed_so})"
            selects.append(f"SELECT _row FROM {rows} SEMI JOIN {events} USING ({sql.names(self.key)})")
        return temp_table(self.local, " UNION ".join(selects))

    def count_changed(self) -> int:
        """Without a key, a changed event cannot be told from a removed one, and the count needs every row."""
        return self.count(self.known if self.key else self.stored) - self.count(self._matches)

    def count_gone(self) -> int:
        """A key that was typed in another way when its event was loaded only seems to be gone."""
        return max(0, min(super().count_gone(), self.count(self.stored) - self.count(self.known)))


def _as_text(options: ReadOptions, columns: Columns) -> str:
    """Columns of history, as cells that read back to the same values."""
    cells = {}
    for name in columns:
        field, value = options.fields[name], quote(name)
        if field.format and field.type == "timestamp":
            value = f"timezone('UTC', {value})"
            value = value if "%z" in field.format else f"timezone({sql.string(options.timezone)}, {value})"
        if field.format:
            cells[name] = f"strftime({value}, {sql.string(field.format)})"
        elif field.decimal == "," and field.type.startswith(("decimal", "float")):
            cells[name] = f"replace(CAST({value} AS VARCHAR), '.', ',')"
        else:
            cells[name] = f"CAST({value} AS VARCHAR)" + (" || 'Z'" if field.type == "timestamp" else "")
    return sql.aliased(cells)
