"""One source's extraction: read what may have changed, check it, and write the changes as a Parquet delivery.

A *log* is a table that may hold several rows for a key, ordered by `version` or `effective_at`. To *purge* a table is
to remove old rows that remain true, so history keeps them.
"""

import datetime as dt
import hashlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from starvault import sql
from starvault.audit.deliveries import Delivery, encoded
from starvault.audit.report import Report
from starvault.engines import Engine
from starvault.errors import RefusedFile
from starvault.model import Columns, ReadOptions, Source
from starvault.model.read_options import Field
from starvault.model.settings import as_tuple
from starvault.runner.values import version_order
from starvault.sources.blanking import blank_extraction
from starvault.sources.databases.comparison import Comparison, EventComparison, StateComparison
from starvault.sources.databases.connections import Connections
from starvault.sources.databases.table import (
    RowsRead,
    SourceTable,
    full_field,
    missing_columns,
    temp_table,
    typed_rows,
    write_parquet,
)
from starvault.sources.databases.watermarks import Watermark, Watermarks, of_tenant
from starvault.sources.files import exact_paths
from starvault.storage import archive
from starvault.storage.filesystem import LocalLocation
from starvault.storage.landing import Folders


class Context(NamedTuple):
    """What the extractions of one command share."""

    engine: Engine
    connections: Connections
    folders: Folders
    report: Report
    erased_sources: Sequence[str]
    allow_deletes: bool
    delivery_ids: Iterator[int]


class Extraction:
    """`recorded` holds the source's deliveries so far, of every status. `landed` gets the new ones and their files."""

    def __init__(
        self, context: Context, source: Source, declared: ReadOptions, recorded: list[Delivery], tenant: str | None
    ) -> None:
        self.context, self.source, self.tenant, self._declared = context, source, tenant, declared
        self.engine, self.local, self.connections = context.engine, context.engine.local, context.connections
        self.columns, self._recorded = tuple(source.origin.columns), recorded
        self.loaded = [delivery for delivery in recorded if delivery.status == "loaded"]
        self.landed: dict[Delivery, Path] = {}
        self._has_erasures = bool(source.key) and source.name in context.erased_sources
        # One tenant's rows are no dump of the whole table.
        self._mode = "changes" if source.mode == "snapshot" and tenant is not None else source.mode
        # A database cuts no file short and adds no row of totals, so the file is vouched for.
        fields = {name: replace(field, headers=(), optional=False) for name, field in declared.fields.items()}
        fields["_deleted"] = Field(type="boolean", optional=True)
        self._options = replace(declared, fields=fields, header=True, is_trusted=True)

    def prepare(self) -> None:
        """Before the database's snapshot is taken."""
        table = partial(SourceTable, self.engine, self.connections, self.source, self._declared)
        self._table, self._all_tenants = table(self.tenant), table(None)
        self._table.database.include(self._table.relation)

    def extract(self, marks: Watermarks) -> None:
        source, table, mark = self.source, self._table, marks.get(self.source.name, self.tenant)
        # Fingerprints hold while the settings and the deliveries in force are those that they were taken under.
        in_force, hashes = self._digest_of_deliveries(), table.hashes(self.columns)
        how = _digest(encoded(self._options), source.definition, source.settings.tenant, source.settings.purged, hashes)
        self._rows_before = mark.row_count if mark.basis == f"{how} {in_force}" else None
        if source.mode == "append":
            self._backfill()
        if source.mode == "intervals":
            self._extract_whole(mark, how)
            return
        read = table.read_all() if self._rows_before is None else table.read_changes(mark)
        if read:
            self._check_rows(read)
            fingerprints, former_tenants, changed_events = read.rows, [], 0
            if self.loaded or self._has_erasures:
                comparison = self._checked_comparison(read)
                read, fingerprints = comparison.read, comparison.fingerprints()
                former_tenants = comparison.former_tenants() if self.tenant is not None and source.key else []
                if isinstance(comparison, StateComparison):
                    self._deliver_states(comparison)
                elif isinstance(comparison, EventComparison):
                    changed_events = self._deliver_events(comparison, marks.changed_events(mark))
            elif read.total[0]:
                self._deliver_rows(f"SELECT {sql.names(self.columns)} FROM {read.rows}")
            now_in_force = self._digest_of_deliveries()
            for other in marks.of(source):  # the fingerprints of tenants that this delivery leaves alone still hold
                if None not in (self.tenant, other.tenant) and other.tenant not in former_tenants:
                    other.basis = other.basis.replace(f" {in_force}", f" {now_in_force}")
            mark.basis, (mark.row_count, mark.checksum) = f"{how} {now_in_force}", read.total
            marks.replace_fingerprints(mark, fingerprints, read.touched, changed_events)
        self._warn_of_changed_events(marks.changed_events(mark))

    def _extract_whole(self, mark: Watermark, how: str) -> None:
        """A table with history of its own is delivered whole, if any row has changed."""
        read = self._table.read_all()
        is_news = self._rows_before is None or (mark.row_count, mark.checksum) != read.total
        if is_news and (read.total[0] or self.loaded):
            self._deliver_rows(f"SELECT {sql.names(self.columns)} FROM {read.rows}")
        mark.basis, (mark.row_count, mark.checksum) = f"{how} {self._digest_of_deliveries()}", read.total

    def differences(self) -> dict[str, int]:
        """For `verify --source`: how many rows differ from history in each way. Ends the read of the database."""
        read = self._table.read_all()
        self.connections.release()
        if self.source.mode == "intervals":
            return self._differences_from_latest(read)
        self._check_rows(read)
        comparison = self._compare(read)
        counts = {"are new or changed in the database": comparison.count(comparison.new)}
        if not self._is_purged:
            counts["are gone from the database"] = comparison.count_gone()
        if isinstance(comparison, EventComparison) and self.source.key:
            counts["were changed after they were loaded"] = comparison.count_changed()
        elif isinstance(comparison, EventComparison) and not self._is_purged:
            counts["are changed or gone in the database"] = comparison.count_changed()
        return counts

    def _differences_from_latest(self, read: RowsRead) -> dict[str, int]:
        """History is what the latest extraction holds. Erased keys are left out."""
        latest = [file for old in self.loaded[-1:] if (file := archive.find(self.context.folders, old))]
        held = f"read_parquet({exact_paths(latest)})" if latest else f"(FROM {read.rows} LIMIT 0)"
        erased = self.engine.fetch(f"SELECT * FROM {self.source.erased}", self.source.erased.columns)
        erased = f"(SELECT COLUMNS(*)::VARCHAR FROM {erased})"
        now, then = (
            f"SELECT {sql.names(self.columns)} FROM {rows} r WHERE NOT {sql.among(self.source.key, 'r', erased)}"
            for rows in (read.rows, held)
        )
        sides = {"are new or changed in the database": (now, then), "are changed or gone in the database": (then, now)}
        return {
            what: self.local.rows(f"SELECT count(*) FROM ({a} EXCEPT ALL {b})")[0][0] for what, (a, b) in sides.items()
        }

    def has_tenant(self, marks: Watermarks) -> bool:
        """Whether the table or history has a row of the tenant."""
        is_tenants = of_tenant(self.engine, self.source, self.tenant)
        in_history = f"SELECT 1 FROM {self.source.table} WHERE {is_tenants} LIMIT 1"
        return bool(marks.get(self.source.name, self.tenant).row_count or self.engine.rows(in_history))

    def _digest_of_deliveries(self) -> str:
        in_force = [delivery for delivery in (*self.loaded, *self.landed) if delivery.status == "loaded"]
        return _digest(*sorted((delivery.delivery_id, delivery.archive_checksum) for delivery in in_force))

    def _warn(self, message: str) -> None:
        self.context.report.warnings.append(f"{self.source.name}: {message}")

    # Comparing

    def _compare(self, read: RowsRead) -> Comparison:
        settings = self.source.settings
        if self.source.mode == "append":
            return EventComparison(self._table, self._options, read, self.loaded)
        # With business dates, a key's last row that is removed was cancelled, and not purged.
        is_purged = not settings.business_dates if settings.purged is None else settings.purged
        return StateComparison(self._table, self._options, read, is_purged=self._is_log and is_purged)

    def _checked_comparison(self, read: RowsRead) -> Comparison:
        table, comparison = self._table, self._compare(read)
        if read.touched and self._needs_every_row(comparison):
            self._check_rows(read := table.read_all())
            return self._compare(read)
        # A row that was read may collide with one that was not.
        may_merge = (read.touched or self.tenant is not None) and not table.has_exact_key
        may_share = self.tenant is not None and not table.is_unique
        if self.source.key and (may_merge or may_share) and comparison.has_reused_key():
            tenant = as_tuple(self.source.settings.tenant)
            keys = self._all_tenants.read(only=dict.fromkeys((*self.source.key, *tenant)))
            self._refuse_shared_keys(self._duplicate_keys(keys, tenant))
        return comparison

    def _needs_every_row(self, comparison: Comparison) -> bool:
        if not self.source.key:  # a new event may equal an old one that the database writes differently
            return self._unexplained_rows(comparison) > 0
        if self._mode != "snapshot":
            return False
        # History holds older values for rejected rows, and those must not be copied into a dump.
        last_dump = max((at for at, delivery in enumerate(self.loaded) if delivery.mode == "snapshot"), default=0)
        is_clean = comparison.count(comparison.good) == comparison.count(comparison.raw)
        return not is_clean or any(delivery.rows_rejected for delivery in self.loaded[last_dump:])

    def _unexplained_rows(self, comparison: Comparison) -> int:
        """How many more rows the table has gained than are new to history, if its size before is known."""
        if self._rows_before is None:
            return 0
        return comparison.read.total[0] - self._rows_before - comparison.count(comparison.delivered)

    # Rows that history could not tell apart

    def _check_rows(self, read: RowsRead) -> None:
        """Refuse such rows, and note whether the table is a log."""
        source, table, settings = self.source, self._table, self.source.settings
        if self.tenant is not None and source.stored[settings.tenant or ""] == "text":
            # A database may match a tenant in any letter case. History would not, and would miss its deletions.
            column = sql.quote(settings.tenant or "")
            other = f"SELECT {column} FROM {read.rows} WHERE {column} <> {sql.string(self.tenant)} LIMIT 1"
            for (spelling,) in self.local.rows(other):
                problem = f"the database spells the tenant `{spelling}`."
                raise RefusedFile(source.name, f"{problem} Give --tenant exactly so.")
        # A primary key may repeat too: an ORM class can claim one, and PostgreSQL's spares inheriting tables.
        repeated = f"SELECT 1 FROM {read.rows} GROUP BY _key_hash HAVING count(*) > 1 LIMIT 1"
        if not source.key or (table.has_exact_key and not self.local.rows(repeated)):
            return
        time = as_tuple(settings.effective_at)
        others = () if table.is_unique else (*source.version, *time, *as_tuple(settings.tenant))
        duplicates = self._duplicate_keys(read.rows, others)
        if source.mode == "append":
            return
        if not table.is_unique:
            self._refuse_shared_keys(duplicates)
        order = [*version_order(source), sql.names(time)] if source.mode == "changes" and not table.is_unique else []
        if key := self._first_key(duplicates, "_row_hash", order):
            problem = f"the key {key} has rows that differ, and nothing orders them."
            remedy = "Widen the `key`, or use `mode: changes` with a `version` that tells them apart."
            raise RefusedFile(source.name, f"{problem} {remedy}")
        if self._first_key(duplicates, "_row_hash"):
            self.connections.note_log(settings, table.key)

    def _duplicate_keys(self, rows: str, others: Columns) -> str:
        """The rows whose typed key stands more than once. Refuses keys that differ until they are typed."""
        key, columns = self.source.key, tuple(dict.fromkeys((*self.source.key, *others)))
        numbered = f"SELECT {sql.names(columns)}, _row_hash, row_number() OVER () AS _row FROM {rows}"
        raw = temp_table(self.local, numbered)
        typed = typed_rows(self.local, raw, self._options, columns)
        repeated = f"(SELECT {sql.names(key)} FROM {typed} GROUP BY ALL HAVING count(*) > 1)"
        select = f"""
            SELECT {sql.names(columns, "t")}, r._row_hash, [{sql.names(key, "r")}] AS _raw_key
            FROM {typed} t SEMI JOIN {repeated} k ON {sql.equal(key, "t", "k")} JOIN {raw} r ON r._row = t._row"""
        duplicates = temp_table(self.local, select)
        for raw_keys in self.local.rows(f"""
            SELECT min(_raw_key), max(_raw_key) FROM {duplicates}
            GROUP BY {sql.names(key)} HAVING count(DISTINCT _raw_key) > 1 ORDER BY ALL LIMIT 1"""):
            first, second = (self.source.shown_key([f"`{part or ''}`" for part in raw_key]) for raw_key in raw_keys)
            problem = f"the keys {first} and {second} are equal once they are trimmed and typed."
            remedy = "Correct one of them, give the `key` a type that tells them apart, or leave one out with `query`."
            raise RefusedFile(self.source.name, f"{problem} {remedy}")
        return duplicates

    def _refuse_shared_keys(self, duplicates: str) -> None:
        if (tenant := self.source.settings.tenant) and (key := self._first_key(duplicates, tenant)):
            raise RefusedFile(self.source.name, f"two tenants have rows with the key {key}. Add `{tenant}` to `key`.")

    def _first_key(self, duplicates: str, differing: str, equal: Sequence[str] = ()) -> str | None:
        """The first key with rows that differ in a column, though they are equal in these expressions."""
        key = sql.names(self.source.key)
        keys = self.local.rows(f"""
            SELECT {key} FROM {duplicates} GROUP BY {sql.listed(key, *equal)}
            HAVING count(DISTINCT {sql.quote(differing)}) > 1 ORDER BY ALL LIMIT 1""")
        return self.source.shown_key(keys[0]) if keys else None

    def refusal_by_key(self, refusal: RefusedFile) -> RefusedFile:
        """A refused extraction's file is not kept, so a row is named by its key instead of its line."""
        paths = [path for delivery, path in self.landed.items() if delivery.file_name == refusal.file_name]
        if not (paths and refusal.line and self.source.key):
            return RefusedFile(self.source.name, refusal.reason)
        (key,) = self.local.rows(f"""
            SELECT {sql.names(self.source.key)} FROM read_parquet({exact_paths(paths)})
            LIMIT 1 OFFSET {refusal.line - 1}""")
        return RefusedFile(self.source.name, f"in the row with {self.source.shown_key(key)}, {refusal.reason}")

    # `changes` and `snapshot`

    @property
    def _may_be_log(self) -> bool:
        is_ordered = bool(self.source.version or self.source.settings.effective_at)
        return self.source.mode == "changes" and is_ordered and not self._table.is_unique

    @property
    def _is_log(self) -> bool:
        """Whether a key is known to get several rows: it has had them, or is only a part of the primary key."""
        is_part = set(self._table.key) < set(self._table.reflected.key)
        return self._may_be_log and (is_part or self.connections.is_log(self.source.settings, self._table.key))

    @property
    def _is_purged(self) -> bool:
        """Whether a key that has left the database stays in history. A view or a query is no log until it shows so."""
        if self.source.settings.purged is not None:
            return self.source.settings.purged
        return self._is_log or (self._may_be_log and self._table.reflected.is_table)

    def _deliver_states(self, comparison: StateComparison) -> None:
        if self._is_log and (removed := comparison.count_removed_states()):
            remedy = "To correct a state, update its row and leave its date. If old rows get purged, set `purged: true`"
            self._warn(f"{removed:,} dated rows have left the database, and history keeps their states. {remedy}.")
        gone = self._deleted_keys(comparison)
        if gone or comparison.count(comparison.delivered):
            select = comparison.select_dump if self._mode == "snapshot" else comparison.select_changes
            self._deliver_rows(select(gone))

    def _deleted_keys(self, comparison: Comparison) -> str | None:
        source, purged = self.source, self.source.settings.purged
        if purged or not (count := comparison.count_gone()):
            return None
        gone = f"{count:,} keys are gone from the database"
        if purged is None and self._is_log:
            note = f"{gone}. It is a log, so they count as purged. To delete them, set `purged: false`."
            self.context.report.notes.append(f"{source.name}: {note}")
        elif purged is None and self._may_be_log:
            outcome = "purged, so they stay" if self._is_purged else "deleted"
            remedy = "Set `purged: true` if this is a log that gets purged, and else `purged: false`."
            self._warn(f"{gone}, and count as {outcome}. Nothing says whether a key has only one row. {remedy}")
        if self._is_purged:
            return None
        before, is_empty = comparison.count(comparison.current_keys), not comparison.read.total[0]
        if not self.context.allow_deletes and source.is_mass_deletion(before, count, is_empty=is_empty):
            problem = f"{count:,} of its {before:,} keys are gone from the database"
            limit = f"more than `max_deletes` ({source.settings.max_deletes:g}) allows"
            remedy = "If they were meant to go, load with --allow-deletes."
            raise RefusedFile(source.name, f"{problem}, {limit}. {remedy}")
        if self.tenant is not None:
            gone_everywhere = comparison.absent_from(self._all_tenants.read(only=source.key))
            if moved := count - comparison.count(gone_everywhere):
                problem = f"{moved:,} keys have moved to another tenant, and count as deleted until its next load."
                self._warn(f"{problem} To record such a move as one change, load without --tenant.")
        return comparison.gone

    # `append`

    def _deliver_events(self, comparison: EventComparison, changed_before: int) -> int:
        """Gives the number of loaded events that differ from the table."""
        key, unexplained = self.source.key, self._unexplained_rows(comparison)
        if comparison.count(comparison.delivered):
            self._deliver_rows(comparison.select_changes())
        if not key and unexplained > 0:
            problem = f"{unexplained:,} new rows equal events that were purged, and are not loaded."
            self._warn(f"{problem} Declare a `key`, or read a column that tells events apart.")
        if not key and self._is_purged:
            return 0
        if comparison.read.touched and (changed_before or (unexplained > 0 if key else unexplained < 0)):
            return EventComparison(self._table, self._options, self._table.read_all(), self.loaded).count_changed()
        return comparison.count_changed() if key or not comparison.read.touched else 0

    def _warn_of_changed_events(self, changed: int) -> None:
        if changed and self.source.key:
            self._warn(
                f"{changed:,} rows changed after they were loaded, and history keeps them as they were."
                " Every load warns of this until you change them back, follow such changes with `mode: changes`,"
                " or `undo` the deliveries that brought them and load again."
            )
        elif changed:
            self._warn(
                f"{changed:,} rows were changed or removed after they were loaded. Without a `key`, a changed row"
                " counts twice. Every load warns of this until you `undo` the deliveries that brought them,"
                " or set `purged: true` if rows are only ever removed."
            )

    def _backfill(self) -> None:
        """An event cannot come again with other values, so a new column comes as a correction of its delivery."""
        rows = None
        for old in self.loaded:
            options = old.settings()
            missing = missing_columns(options, self.columns)
            if missing and old.is_extraction and (file := archive.find(self.context.folders, old)):
                rows = rows or self._all_tenants.read()
                fields = options.fields | {name: full_field(self._options, name) for name in missing}
                select = self._with_missing_cells(file, rows, missing)
                self._deliver(select, old.file_name, old.as_of, replace(options, fields=fields)).mode = old.mode
                old.status, old.withdrawn_run_id = "replaced", self.context.report.run_id

    def _with_missing_cells(self, file: Path, rows: str, missing: Columns) -> str:
        """The query of a file's rows with further cells from today's rows. An event that was purged gets none."""
        by = self.source.key or tuple(name for name in self.columns if name not in missing)
        copy = f"*, row_number() OVER (PARTITION BY {sql.names(by)}) AS _copy"
        return f"""
            WITH numbered AS (SELECT *, row_number() OVER () AS _row FROM read_parquet({exact_paths([file])}))
            SELECT f.* EXCLUDE (_copy, _row), {sql.names(missing, "r")}
            FROM (SELECT {copy} FROM numbered) f
            LEFT JOIN (SELECT {copy} FROM {rows}) r ON {sql.same(by, "f", "r")} AND f._copy = r._copy
            ORDER BY f._row"""

    # Deliveries

    def _deliver_rows(self, select: str) -> None:
        """Extractions count in the order in which they were made, even if the clock is set back."""
        before = [old.as_of for old in self._recorded if old.is_extraction or old.status == "loaded"]
        as_of = max([self._table.database.as_of, *(last + dt.timedelta(microseconds=1) for last in before[-1:])])
        self._deliver(select, f"{self.source.name}_{as_of:%Y%m%dT%H%M%S_%f}.parquet", as_of, self._options)

    def _deliver(self, select: str, name: str, as_of: dt.datetime, options: ReadOptions) -> Delivery:
        path = write_parquet(self.local, select)
        paths = archive.FreePaths(self.context.folders.archive, (old.archive_path for old in self._recorded))
        checksum = LocalLocation(path).checksum()
        delivery = Delivery(
            delivery_id=next(self.context.delivery_ids),
            source=self.source.name,
            file_name=name,
            as_of=as_of,
            written_as_of=as_of,
            read_at=as_of,
            mode=self._mode,
            is_extraction=True,
            checksum=checksum,
            run_id=self.context.report.run_id,
            archive_path=paths.take(self.source.name, as_of, name),
            archive_checksum=checksum,
            reading=encoded(options),
        )
        if self._has_erasures:
            blank_extraction(self.engine, self.source, path, delivery)
        self.landed[delivery] = path
        return delivery


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
