"""Events that never change: the journal holds each one's earliest copy, and later copies are noted beside it."""

from collections import Counter

from starvault import sql
from starvault.audit.deliveries import Delivery
from starvault.engines import WorkTable
from starvault.history import journal
from starvault.history.journal import Revision
from starvault.model import Source
from starvault.model.sources import side_tables
from starvault.runner import Delta, KeySet, Run, values
from starvault.runner.writing import insert
from starvault.sources.reader import Reader
from starvault.sql import MAX

PROVENANCE = ("_delivery_id", "_row", "_as_of")


def revise(run: Run, reader: Reader, revision: Revision) -> list[KeySet]:
    source, engine, key = revision.source, run.engine, revision.source.origin.key
    delivered = reader.stage(source, revision.to_read)
    staged = journal.with_as_of(engine, delivered.rows, revision.to_read)
    if any(delivery.rules(source)[0] != "append" for delivery in revision.to_read):
        staged = journal.without_deletions(run, revision, staged)  # of extractions in another mode. Events outlast them
    superseded = journal.brought_by(engine, revision.superseded(run))
    if source.key and revision.superseded(run):
        gone = engine.work("gone", f"SELECT * FROM {source.duplicates} WHERE {superseded}")
        engine.delete(source.duplicates, gone.name, source.duplicates.key)
    names = sql.names(key)
    to_recheck = revision.revisited_keys()
    if revision.superseded(run):
        to_recheck.append(f"SELECT {names} FROM {source.table} WHERE {superseded}")
    if source.key and not delivered.keys.are_unique:
        to_recheck.append(f"SELECT {names} FROM {staged} s GROUP BY {names} HAVING count(*) > 1")
    if source.key and not revision.is_first:
        bounds, known = delivered.keys.bounds, str(source.table)
        if bounds:
            known = f"(SELECT {names} FROM {known} WHERE {sql.quote(key[0])} BETWEEN {bounds[0]} AND {bounds[1]})"
        to_recheck.append(f"SELECT {names} FROM {staged} s WHERE {sql.among(key, 's', known)}")
    keys = engine.work("keys", f"SELECT DISTINCT * FROM ({sql.union(to_recheck)}) k") if to_recheck else None
    key_sets = _revise_duplicates(run, reader, revision, staged, keys) if keys else []
    unseen = f"(SELECT * FROM {staged} s WHERE NOT {sql.among(key, 's', keys.name)})" if keys else staged
    unseen = as_events(run, source, unseen)
    if revision.to_read and insert(run, source.table, unseen):
        brought = tuple(delivery.delivery_id for delivery in revision.to_read)
        brought = brought if revision.is_first or not revision.superseded(run) else ()  # or some rows are old
        everything = revision.is_first and not keys
        delta = Delta(unseen, added=unseen, is_single=True, deliveries=brought)
        key_sets.insert(0, KeySet(None if everything else unseen, True, delta))
    if not source.key:
        _warn_of_equal_rows(run, revision)
    journal.reconcile_events(run, revision, source.table, *side_tables(source))
    return key_sets


def _warn_of_equal_rows(run: Run, revision: Revision) -> None:
    """A file that was saved again, say with other line ends, has other bytes, and without a key it counts twice."""
    source, new = revision.source, revision.new(run)
    if not new or source.settings.identical_files or source.settings.connection:
        return
    since = max((file.as_of for file in revision.in_force if file.as_of < new[0].as_of), default=new[0].as_of)
    near = [file for file in revision.in_force if since <= file.as_of <= new[-1].as_of and file.rows_kept]
    sizes = Counter(delivery.rows_kept for delivery in near)
    if not (suspects := {delivery.delivery_id: delivery for delivery in near if sizes[delivery.rows_kept] > 1}):
        return
    hashed = f"""
        SELECT _delivery_id, {values.row_hash(run.engine, source.origin.columns)} AS _hash
        FROM {source.table} WHERE {journal.brought_by(run.engine, list(suspects.values()))}"""
    first: dict[object, Delivery] = {}
    extremes = f"SELECT _delivery_id, min(_hash), max(_hash) FROM ({hashed}) h GROUP BY 1 ORDER BY 1"
    for number, *ends in run.engine.rows(extremes):
        file = suspects[number]
        other = first.setdefault((file.rows_kept, *ends), file)
        # Partitions, as in shop=north/, may well have equal rows.
        if other is not file and file.run_id == run.id and "=" not in file.file_name:
            run.report.warnings.append(
                f"{file.file_name} seems to hold the rows of {other.file_name}, and they count twice."
                " If it is a copy, `undo` it. If the same rows can come again, set `identical_files: true`."
            )


def as_events(run: Run, source: Source, rows: str) -> str:
    start = journal.event_start(run, source)
    return f"""(
        SELECT {sql.names([*source.stored, *PROVENANCE])}, 'I' AS _op, {start} AS _valid_from, {MAX} AS _valid_to
        FROM {rows} e)"""


def _revise_duplicates(run: Run, reader: Reader, revision: Revision, staged: str, keys: WorkTable) -> list[KeySet]:
    """For keys that came several times, or whose delivery was withdrawn: the earliest row in force counts."""
    source, engine, key = revision.source, run.engine, revision.source.origin.key
    stored, columns = journal.stored_rows(run, source, keys), sql.names([*source.stored, *PROVENANCE])
    copies = [
        f"SELECT {columns} FROM {staged} s WHERE {sql.among(key, 's', keys.name)}",
        f"SELECT {columns} FROM {stored} WHERE NOT {journal.brought_by(engine, revision.superseded(run))}",
    ]
    earliest = f"({sql.union(copies)})"
    if source.key:
        copies.append(f"""
            SELECT {sql.names(source.stored, "j")}, {sql.names(PROVENANCE, "a")}
            FROM {source.duplicates} a JOIN {stored} j ON {sql.equal(key, "a", "j")}""")
        numbered = journal.numbered_copies(run, revision, f"({sql.union(copies)})", key)
        journal.refuse_conflicts(run, reader, revision, numbered.name, key)
        engine.delete(source.duplicates, keys.name, key)
        engine.tune(source.duplicates, engine.insert(source.duplicates, f"(SELECT * FROM {numbered} WHERE _copy > 1)"))
        earliest = f"(SELECT * FROM {numbered} WHERE _copy = 1)"
    return journal.rewrite(run, revision, keys, as_events(run, source, revision.blanked(earliest)), stored)
