"""`erase`: blanks one key's personal columns, wherever starvault has put them, for good.

One transaction records the key, blanks history and `audit`, derives the vault and the mart again, and prepares blanked
copies of the files. After the commit the copies are published, and the engine destroys its old values. If that is cut
short, the next command finishes it. Later loads run within `keeping_erased`, so a changed model brings nobody back.
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from starvault import history, sql
from starvault.audit import checks, deliveries, report, tables
from starvault.audit.deliveries import Delivery
from starvault.audit.report import PUBLISHED, UNFINISHED, Report
from starvault.audit.state import State
from starvault.commands.erase_files import FileErasure, skip_when_columns
from starvault.commands.session import Session
from starvault.engines import Engine, Row
from starvault.errors import EngineError, ModelError, StarvaultError
from starvault.history import Revision
from starvault.model import Source, debezium
from starvault.model.derivation import UNCHANGED
from starvault.reported.log import Reported
from starvault.runner import Run
from starvault.runner.keys import typed_key
from starvault.sources import erasures
from starvault.sources.erasures import impersonal_columns, personal_columns
from starvault.sources.reader import ERASED, business_key
from starvault.storage.filesystem import Location
from starvault.storage.landing import Folders
from starvault.tables.unions import Union

FLAG_WORDS = "insert|update|upsert|delete|create|read|remove|snapshot|active|inactive|true|false|yes|no"
HARMLESS = re.compile(rf".?|[\d\W_TZ]+|(?:{FLAG_WORDS})(?:d|ed)?|ins|upd|del", re.IGNORECASE)  # time, number or flag


def erase(session: Session, name: str, parts: Sequence[object]) -> None:
    """A union's key is erased in its members."""
    source = (session.model.place / "sources").pick("source", name, session.sources | session.model.unions)
    key = _typed(source, parts)
    keys: dict[str, Sequence[Row]] = {name: [key]}
    session.refuse_pending_changes()
    of_union = {}
    if union := session.model.of(Union).get(name):
        keys = {member: sorted(found) for member, found in union.keys_in_members(session.engine, [key]).items()}
        if not keys:
            raise StarvaultError(f"No member of {name} has this key. Erase it in the source that will deliver it.")
        of_union = dict.fromkeys(sorted(union.keyed_sources()), (source, key))
        session.report.warnings += [
            f"{member} has files that are not in force, and {name} computes its key, so they could not be searched."
            f" If they hold the person, run `starvault erase {member} KEY`."
            for member in of_union
            if member not in keys and any(delivery.status != "loaded" for delivery in session.deliveries(member))
        ]
    session.report.warnings += _own_outputs(session.project.folder)
    _erase(session, dict.fromkeys((*_pending(session, session.state), *of_union), ()) | keys, of_union=of_union)


def finish(session: Session) -> None:
    """After any published run: finish an erasure that was cut short, or that new rows or settings let go further."""
    if session.report.command == "erase" or not session.erased:
        return
    pending: dict[str, Sequence[Row]] = dict.fromkeys(_pending(session, State(session.engine)), ())
    outcome = Report(command="erase", run_id=0, started_at=checks.now())
    try:
        if pending := pending | _late_keys_of_unions(session):
            again = Session(session.project, session.engine, outcome, session.progress, ())
            again.reopen = True  # the erasure itself was accepted
            # A warehouse that was restored from nothing never held the old values.
            _erase(again, pending, purge=session.state.exists)
    except (StarvaultError, OSError) as error:
        outcome.warnings.append(f"Erased values of {', '.join(pending or session.erased)} may be left: {error}")
    session.report.warnings += [warning for warning in outcome.warnings if warning not in session.report.warnings]


def _late_keys_of_unions(session: Session) -> dict[str, Sequence[Row]]:
    """By source: the keys that are not erased, though they give an erased key of a union."""
    engine, late = session.engine, dict[str, Sequence[Row]]()
    for union in session.model.of(Union).values():
        members = union.keyed_sources() & {*session.erased}
        if keys := {key for name in members for key in erasures.keys_of_union(engine, name, union.source)}:
            for name, found in union.keys_in_members(engine, keys).items():
                if new := found - {*erasures.erased_keys(engine, session.sources[name])}:
                    late[name] = sorted({*late.get(name, ()), *new})
    return late


def _pending(session: Session, state: State) -> list[str]:
    sources, kept = session.sources, erasures.kept_columns(state)
    return [
        name
        for name in session.erased
        if name in sources and (name not in kept or {*kept[name]} & {*personal_columns(sources[name])})
    ]


def _erase(
    session: Session,
    new_keys: Mapping[str, Sequence[Row]],
    *,
    purge: bool = True,
    of_union: Mapping[str, tuple[Source, Row]] | None = None,
) -> None:
    """A source without a new key has all of its keys erased again. The run counts as failed until its last step."""
    engine, outcome, sources = session.engine, session.report, session.sources
    session.erased = sorted({*session.erased, *new_keys})
    kept = {name: names for name, names in erasures.kept_columns(session.state).items() if name in session.erased}
    with session.run() as run:
        run.is_erasing = True
        figures = _figures(run)
        for name, keys in new_keys.items():
            for key in keys:
                _register(session, sources[name], key)
        for name, (union, key) in (of_union or {}).items():
            erasures.register_of_union(engine, sources[name], union, key)
        changed, overlaps = _share(session)
        outcome.warnings += [
            str(overlap) for overlap in overlaps if overlap.is_same_upstream and new_keys.get(overlap.erased_from)
        ]
        new_keys = dict.fromkeys(changed, ()) | dict(new_keys)
        kept = {name: names for name, names in kept.items() if name not in new_keys}
        copies: set[Location] = set()
        rewritten = {name: _blank_source(session, run, sources[name], keys, copies) for name, keys in new_keys.items()}
        session.update_tables(run)
        outcome.warnings += _changed_figures(figures, _figures(run))
        if any(new_keys.values()):
            _blank_messages(engine)
        _blank_inferred(run)
        session.state.save({erasures.KEPT_COLUMNS: kept})
        outcome.status = "failed"
        outcome.warnings.append(UNFINISHED)
    outcome.warnings.remove(UNFINISHED)
    for name, files in rewritten.items():
        if files.publish():
            kept[name] = list(impersonal_columns(sources[name]))
    try:
        if purge:
            _purge(session)
    except (EngineError, OSError) as error:
        raise EngineError(f"{error}\n{UNFINISHED}") from None
    outcome.warnings += _old_versions(session.folders)
    outcome.status = "ok"
    with engine.transaction():
        State(engine).save({erasures.KEPT_COLUMNS: kept})
        engine.delete(tables.RUNS, engine.values([(outcome.run_id,)], {"run_id": "integer"}), ("run_id",))
        report.record(engine, replace(outcome, checks=[]), "\n".join(outcome.warnings) or None)
    outcome.seconds = (checks.now() - outcome.started_at).total_seconds()


def _purge(session: Session) -> None:
    """After the commit: destroy the old values in the engine, and warn of the copies that are out of reach."""
    from starvault.sources.databases.watermarks import FINGERPRINTS, WATERMARKS

    stored = [shape.table for shape in session.migration.wanted.values() if not shape.is_view]
    stored += [table for table in (WATERMARKS, FINGERPRINTS) if session.engine.exists(table)]
    stored += Reported.of(State(session.engine)).stored
    session.report.warnings += session.engine.purge(
        [*stored, tables.REJECTS, tables.RUNS, tables.INFERRED, tables.CHECKS]
    )


def _own_outputs(project: Path) -> list[str]:
    """Warnings of what `export` and `docs` wrote to their default folders."""
    patterns = {"export": ("export/*.parquet", "export/*.csv"), "docs": ("docs/warehouse.html",)}
    return [
        f"{project / command} has files from `starvault {command}`, which may hold erased values. Delete them, or"
        " write them again."
        for command, globs in patterns.items()
        if any(any(project.glob(pattern)) for pattern in globs)
    ]


def _old_versions(folders: Folders) -> list[str]:
    """Warnings of buckets in which a file that was rewritten or moved may live on."""
    try:
        findings = dict.fromkeys(folder.old_versions() for folder in (folders.archive, folders.landing))
    except OSError as error:
        return [f"{error.filename} may keep old versions of files, but could not be asked: {error.strerror}."]
    remedy = "They may hold erased values. Delete those of the archive, the landing folder and rejected/ there."
    return [f"{finding} {remedy}" for finding in findings if finding]


def _typed(source: Source, parts: Sequence[object]) -> Row:
    if not source.key:
        raise ModelError(f"{source.name} has no key, so no row of it can be named. Give it a `key`.")
    return typed_key(source.name, source.erased.columns, (str(part).strip() for part in parts))


def _register(session: Session, source: Source, key: Row) -> None:
    session.report.warnings += [
        f"{source.name}.{column} is a control column, so later rows of all erased keys keep it."
        for column in erasures.no_longer_blanked(session.engine, source)
    ]
    erasures.register(session.engine, source, [key])
    erasures.add(session.engine, source, [key])
    session.report.warnings += _other_holders(session, source, key)


def _blank_source(
    session: Session, run: Run, source: Source, new_keys: Sequence[Row], copies: set[Location]
) -> FileErasure:
    """Blank its history and its rejects, and write the copies of its files."""
    engine, known = run.engine, session.deliveries(source.name)
    erased = new_keys or erasures.erased_keys(engine, source)
    keys = engine.work("keys", f"SELECT * FROM {engine.values(erased, source.erased.columns)} k")
    if new_keys and not _holds(engine, source, keys.name):
        run.report.warnings.append(f"{source.table.label} has no such key. It will be blanked if it ever comes.")
    texts = _texts(engine, source, keys.name)
    session.erase_old_states(run, source, keys.name)
    personal = personal_columns(source)
    run.report.warnings += [
        f"{source.table.label} and its files keep the key's `{column}`, as history needs that column."
        for column, values in texts.items()
        if column not in (*personal, debezium.TABLE) and not all(_is_harmless(source, value) for value in values)
    ]
    run.report.warnings += [
        f"The files of {source.name} keep the key's `{column}`, as `skip_when` needs it to tell its rows from others'."
        for column in skip_when_columns(session, source)
        if column in personal and not all(_is_harmless(source, value) for value in texts.get(column, ()))
    ]
    revision = Revision(source, deliveries.in_force(known), [], [], False, revisited=keys.name, is_erasure=True)
    history.revise(run, session.reader(), revision)
    session.rewind(source.name)
    files = FileErasure(session, source, known, copies)
    files.prepare({value for column in personal for value in texts.get(column, ())})
    deliveries.record(engine, changed=[*known, *files.of_other_sources()])
    _blank_rejects(engine, source, erased, files.deliveries)
    return files


def _holds(engine: Engine, source: Source, keys: str, condition: str = "TRUE") -> bool:
    own = sql.among(source.key, "j", keys)
    return bool(engine.rows(f"SELECT 1 FROM {source.table} j WHERE {own} AND {condition} LIMIT 1"))


def _texts(engine: Engine, source: Source, keys: str) -> dict[str, set[str]]:
    """The keys' values in each text column of history."""
    columns = [name for name, kind in source.stored.items() if kind == "text" and name not in (*source.key, UNCHANGED)]
    own = sql.among(source.key, "j", keys)
    rows = engine.rows(f"SELECT DISTINCT {sql.names(columns)} FROM {source.table} j WHERE {own}") if columns else []
    return {name: {row[place] for row in rows if row[place]} for place, name in enumerate(columns)}


def _is_harmless(source: Source, value: str) -> bool:
    condition = f"{source.settings.deleted_when} {source.settings.skip_when}".casefold()
    return bool(HARMLESS.fullmatch(value.strip())) or sql.string(value.strip().casefold()) in condition


def _other_holders(session: Session, erased: Source, key: Row) -> list[str]:
    """Warnings of sources that the model no longer names: any may be this one under a former name."""
    engine, warnings = session.engine, []
    for source in session.retired.values():
        with suppress(ModelError):  # its key is of another kind
            keys = engine.values([_typed(source, key)], source.erased.columns)
            has_values = sql.any_of(f"{sql.quote(name)} IS NOT NULL" for name in personal_columns(source))
            if source.name != erased.name and _holds(engine, source, keys, has_values):
                warnings.append(
                    f"{source.table.label}, which the model no longer names, holds the same key. If it is the same"
                    f" person, run `starvault erase {source.name} {' '.join(map(str, key))}`."
                )
    names = {name for (name,) in engine.rows(f'SELECT DISTINCT "source" FROM {tables.DELIVERIES}')}
    dropped = session.deliveries(*(names - session.sources.keys()))
    folders = {session.folders.in_archive(delivery.archive_path.partition("/")[0]) for delivery in dropped}
    return warnings + [
        f"{folder} holds the files of a dropped source, which were not searched. Delete them if they know the person."
        for folder in sorted(folders, key=str)
        if folder.is_folder()
    ]


def _blank_rejects(engine: Engine, source: Source, keys: Collection[Row], rewritten: Sequence[Delivery]) -> None:
    """A ragged row's `business_key` may be another of its cells, and so may one that was read with another key."""

    def among(chosen: Collection[Delivery]) -> str:
        return f"delivery_id IN ({sql.listed(str(delivery.delivery_id) for delivery in chosen) or 'NULL'})"

    def has_other_key(delivery: Delivery) -> bool:
        reading = delivery.settings()
        return {name: reading.fields[name].type for name in reading.key} != source.erased.columns

    own = f"business_key IN ({sql.listed(engine.literal(business_key(key)) for key in keys) or 'NULL'})"
    rekeyed = among([delivery for delivery in rewritten if has_other_key(delivery)])
    blanked = f"""
        SELECT delivery_id, "line", {engine.cast("NULL", "text")} AS "value",
               CASE WHEN {own} OR {rekeyed} THEN {engine.literal(ERASED)} ELSE reason END AS reason,
               CASE WHEN {own} THEN business_key END AS business_key
        FROM {tables.REJECTS}
        WHERE "source" = {engine.literal(source.name)}
          AND ({own} OR {rekeyed} OR (column_name IS NULL AND {among(rewritten)}))"""
    engine.update(tables.REJECTS, engine.work("rejects", blanked).name, ("value", "reason", "business_key"))


def _blank_messages(engine: Engine) -> None:
    """A run's message may quote a refused file of any source, so only that of an unfinished erasure is kept."""
    messages = f"""
        SELECT run_id, CASE WHEN status = 'failed' AND {PUBLISHED} THEN {engine.literal(UNFINISHED)}
                            ELSE {engine.literal(ERASED)} END AS message
        FROM {tables.RUNS} WHERE message IS NOT NULL"""
    engine.update(tables.RUNS, engine.work("messages", messages).name, ("message",))


def _blank_inferred(run: Run) -> None:
    """An erased value may have named an inferred member. Once that member is gone, audit.inferred forgets its key."""
    engine, erased = run.engine, run.engine.literal(ERASED)
    for (name,) in engine.rows(f'SELECT DISTINCT "dimension" FROM {tables.INFERRED} WHERE resolved_run_id IS NOT NULL'):
        exists = "FALSE"
        if dimension := run.model.owners().get(f"mart.dim_{name}"):
            surrogate = sql.quote(dimension.table.key[0], "d")
            exists = f"EXISTS (SELECT 1 FROM {dimension.table} d WHERE {surrogate} = i.surrogate_key)"
        gone = f"""
            SELECT "dimension", surrogate_key, {erased} AS business_key FROM {tables.INFERRED} i
            WHERE "dimension" = {engine.literal(name)} AND resolved_run_id IS NOT NULL AND NOT {exists}"""
        engine.update(tables.INFERRED, engine.work("inferred", gone).name, ("business_key",))


def _figures(run: Run) -> dict[tuple[str, str], Any]:
    """The counts and sums that an erasure should leave alone, by table and name."""
    values: dict[tuple[str, str], Any] = {}
    for node in run.model.owners().values():
        rows, figures = node.figures()
        totals = run.engine.rows(f"SELECT {sql.listed(figures.values())} FROM {rows} r")[0] if figures else ()
        values |= {(node.table.label, name): total or 0 for name, total in zip(figures, totals, strict=True)}
    return values


def _changed_figures(before: Mapping[tuple[str, str], Any], after: Mapping[tuple[str, str], Any]) -> list[str]:
    """A warning for each table. It gives no values, since their difference may be an erased one."""
    changed: dict[str, list[str]] = {}
    for (table, name), old in before.items():
        new = after[table, name]
        is_rounding = isinstance(old, float) and math.isclose(old, new, rel_tol=1e-12)  # floats add up in any order
        if old != new and not is_rounding:
            changed.setdefault(table, []).append(name)
    return [
        f"The erasure changed {table}: {', '.join(names)}. Its `where`, keys or measures read a column that is now"
        " NULL for the erased key. To bring rows back, let the model allow for NULL, as in `where: test IS NOT TRUE`,"
        ' and run `starvault migrate`. See "When figures change" in docs/erasure.md.'
        for table, names in changed.items()
    ]


@contextmanager
def keeping_erased(session: Session) -> Iterator[None]:
    """Around the part of a load that revises history: no changed model may bring an erased person back."""
    engine, kept = session.engine, erasures.kept_columns(session.state)
    changed, overlaps = _share(session)
    session.state.save({erasures.KEPT_COLUMNS: {name: kept[name] for name in kept if name not in changed}})
    yield
    for overlap in overlaps:
        first = f'SELECT min(run_id) FROM {tables.DELIVERIES} WHERE "source" = {engine.literal(overlap.source)}'
        if engine.value(first) == session.report.run_id:
            session.report.warnings.append(str(overlap))
    for source in (session.model.sources[name] for name in session.erased if name in session.model.sources):
        for column in erasures.no_longer_blanked(engine, source):
            _check_control_column(session, source, column)


def _share(session: Session) -> tuple[list[str], list[erasures.PossibleOverlap]]:
    changed, overlaps = erasures.share(session.engine, session.model.sources, session.erased)
    session.erased = sorted({*session.erased, *changed})
    return changed, overlaps


def _check_control_column(session: Session, source: Source, column: str) -> None:
    """The column cannot be blanked any more. It may bring back a time, a number or a flag, but nothing else."""
    rows = session.engine.rows(f"""
        SELECT DISTINCT {sql.quote(column)} FROM {source.table} j
        WHERE _delivery_id >= {session.next_delivery_id} AND {sql.quote(column)} IS NOT NULL
          AND {sql.among(source.key, "j", str(source.erased))}""")
    problem = (
        f"{source.name}.{column} was blanked for erased keys. It is now read by `tenant`, `version`, `effective_at`"
        " or `deleted_when`, so their new rows keep it. Name another column there. If it holds nothing personal,"
        f" say so by running `starvault erase {source.name}` again for an erased key."
    )
    if not all(_is_harmless(source, str(value)) for (value,) in rows):
        raise ModelError(f"Nothing was loaded: {problem}")
    if rows:
        session.report.warnings.append(problem)
