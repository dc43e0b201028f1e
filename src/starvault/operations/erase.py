"""`erase`: blanks one key's personal columns, wherever starvault has put them, for good."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from starvault import history, sql
from starvault.audit import deliveries, tables
from starvault.audit.deliveries import Delivery
from starvault.engines import Row
from starvault.errors import ModelError, StarvaultError
from starvault.history import Revision
from starvault.intake import landing
from starvault.intake.blanking import Blanked, blanked, erased_keys, register
from starvault.intake.reader import ERASED, business_key
from starvault.model.design import Source
from starvault.model.types import coerce
from starvault.operations.session import Session
from starvault.timeline.run import Run


def erase(session: Session, name: str, parts: Sequence[object]) -> None:
    """Running it again finishes an erasure that was interrupted."""
    source = (session.model.place / "sources").pick("source", name, session.model.sources)
    key, engine, known = _typed(source, parts), session.engine, session.deliveries(name)
    session.refuse_pending_changes()
    with session.run() as run:
        keys = engine.work("keys", f"SELECT * FROM {engine.values([key], source.erased.columns)} k")
        if not engine.rows(f"SELECT 1 FROM {source.table} j WHERE {sql.among(source.key, 'j', keys.name)} LIMIT 1"):
            run.report.warnings.append(f"{source.table.label} has no such key. It will be blanked if it ever comes.")
        register(engine, source, [key])
        engine.delete(source.erased, keys.name, source.key)
        engine.insert(source.erased, keys.name)
        session.erased = sorted({*session.erased, name})
        in_force = [one for one in known if one.status == "loaded"]
        history.blank(run, session.reader(), Revision(source, in_force, [], [], is_first=False), keys)
        session.rewind(name)
        session.derive(run)
        _blank_audit(run, source, key)
        copies = list(_blank_files(session, source, erased_keys(engine, source), known))
        deliveries.record(engine, changed=known)
    for copy in copies:
        copy.put_in_place()
    purge(session)


def purge(session: Session) -> None:
    """After the commit: destroy the old values in the engine, and warn of the copies that are out of reach."""
    from starvault.audit.watermarks import FINGERPRINTS, WATERMARKS

    stored = [shape.table for shape in session.migration.wanted.values() if not shape.is_view]
    stored += [table for table in (WATERMARKS, FINGERPRINTS) if session.engine.exists(table)]
    session.report.warnings += session.engine.purge([*stored, tables.REJECTS, tables.RUNS, tables.INFERRED])


def _typed(source: Source, parts: Sequence[object]) -> Row:
    try:
        if source.key:
            return tuple(
                coerce(str(part).strip(), kind)
                for part, kind in zip(parts, source.erased.columns.values(), strict=True)
            )
    except ValueError:
        wanted = ", ".join(f"{name} ({kind})" for name, kind in source.erased.columns.items())
        raise ModelError(f"The key of {source.name} is {wanted}. Give one value for each part.") from None
    raise ModelError(f"{source.name} has no key, so no row of it can be named. Give it a `key`.")


def _blank_audit(run: Run, source: Source, key: Row) -> None:
    """A run's message may quote a refused file of any source, so none is kept."""
    engine, erased = run.engine, run.engine.literal(ERASED)
    whose = f'"source" = {engine.literal(source.name)} AND business_key = {engine.literal(business_key(key))}'
    nothing = engine.cast("NULL", "text")
    rejects = (
        f'SELECT delivery_id, "line", {nothing} AS "value", {erased} AS reason FROM {tables.REJECTS} WHERE {whose}'
    )
    engine.update(tables.REJECTS, engine.work("rejects", rejects).name, ("value", "reason"))
    messages = f"SELECT run_id, {erased} AS message FROM {tables.RUNS} WHERE message IS NOT NULL"
    engine.update(tables.RUNS, engine.work("messages", messages).name, ("message",))


def _blank_files(session: Session, source: Source, keys: Sequence[Row], known: Sequence[Delivery]) -> Iterator[Blanked]:
    """The archive and rejected/ are blanked. The landing folder is not ours, so what waits there is only listed."""
    folders, engine, report = session.folders, session.engine, session.report
    by_path = {folders.archive / one.archive_path: one for one in known}
    by_checksum = {one.checksum: one for one in known}
    sources = {source.name: source.settings}
    waiting = [file.path for file in landing.scan(folders, sources) if file.sources]
    refused = [file.path for file in landing.scan(folders._replace(landing=folders.rejected), sources) if file.sources]
    archived = sorted(path for path in (folders.archive / source.name).rglob("*") if path.is_file())
    for path in (*archived, *refused, *waiting):
        if path.name.startswith(".") and path.suffix == ".part":
            path.unlink()  # a copy that a crash left behind
            continue
        if path.name.endswith(".reason.txt"):
            continue
        if path in refused:  # the reason may quote it
            path.with_name(f"{path.name}.reason.txt").unlink(missing_ok=True)
        alike = by_path.get(path) or by_checksum.get(landing.checksum_of(path))
        reading = alike.settings() if alike else session.model.readings[source.name]
        target: Path = engine.workbench.scratch / path.name if path in waiting else path
        try:
            copy = blanked(engine, source, keys, path, target, reading, by_path.get(path))
        except (StarvaultError, OSError) as error:
            report.warnings.append(f"{path} could not be blanked ({type(error).__name__}). Search it, or delete it.")
            continue
        if copy and path in waiting:
            report.warnings.append(f"{path} still holds the key's values. They are blanked when it is loaded.")
        elif copy:
            yield copy
