"""`restore`: brings a new or outdated warehouse up to its archive."""

from starvault import sql
from starvault.audit import deliveries, tables
from starvault.audit.deliveries import Delivery
from starvault.commands.ledger import sources_of
from starvault.commands.revisions import revise_history
from starvault.commands.session import Session
from starvault.errors import StarvaultError
from starvault.runner import Run
from starvault.sources import erasures


def restore(session: Session) -> None:
    """Only the deliveries that the warehouse lacks, or holds otherwise, are read."""
    head = session.ledger.head
    if not head:
        raise StarvaultError(
            f"{session.folders.archive} has no record of its deliveries. Check the model's `archive`."
            " If starvault 0.1 wrote it, copy the files that are in force to the landing folder, and load them."
        )
    if not session.ledger.is_ahead_of(session.position):
        session.report.notes.append("The warehouse already holds all that the archive does.")
        return
    archived = [delivery for record in session.archived.values() for delivery in record.deliveries]
    stored = session.deliveries(*sources_of(session.migration.stored))
    if session.position.warehouse_id != head.position.warehouse_id:
        _refuse_unknown_deliveries(session, stored, archived)
    statuses = session.statuses(stored)
    held = {_as_read(delivery): delivery for delivery in stored}
    before = {delivery: statuses.get(held.pop(_as_read(delivery), delivery), "unknown") for delivery in archived}
    for outdated in held.values():
        before[outdated], outdated.status = statuses[outdated], "undone"
    withdrawn_by = {delivery: delivery.withdrawn_run_id for delivery in archived}
    session.position, session.report.run_id = head.position, max(session.report.run_id, head.run_id + 1)
    with session.run() as run:
        _take_erasures(session, run)
        run.replayed |= set(session.sources)
        revise_history(session, run, session.reader(), list(before), before)
        for delivery, run_id in withdrawn_by.items():
            delivery.withdrawn_run_id = run_id
        for table in (tables.DELIVERIES, tables.REPEATS):
            run.engine.delete(table, run.engine.work("old", f"SELECT delivery_id FROM {table}").name, table.key)
        deliveries.record(run.engine, archived)
        for name in run.model.sources:
            session.rewind(name)
        session.update_tables(run)


def _as_read(delivery: Delivery) -> tuple[object, ...]:
    """What decides the rows that a delivery gave."""
    file = delivery.delivery_id, delivery.source, delivery.checksum, delivery.archive_checksum
    return (*file, delivery.as_of, delivery.reading)


def _refuse_unknown_deliveries(session: Session, stored: list[Delivery], archived: list[Delivery]) -> None:
    known = {(delivery.delivery_id, delivery.checksum) for delivery in archived}
    for delivery in stored:
        if delivery.status != "loaded" or (delivery.delivery_id, delivery.checksum) in known:
            continue
        raise StarvaultError(
            f"The warehouse holds {delivery.file_name}, which {session.folders.archive} does not know, so they do not"
            " belong together. Restore into a new warehouse, or give this one its own `archive`."
        )


def _take_erasures(session: Session, run: Run) -> None:
    """Copy the archive's erased keys. Once the run is published, `erase.finish` removes their old values."""
    engine, table = run.engine, tables.ERASURES
    known = set(engine.rows(f"SELECT {sql.names(table.columns)} FROM {table}"))
    new = sorted({(name, key) for name, record in session.archived.items() for key in record.erasures} - known)
    if new:
        run.is_erasing = True
        engine.insert(table, engine.values(new, table.columns))
        session.state.save({erasures.KEPT_COLUMNS: {}})
    names = sorted({name for name, _ in new})
    session.erased = sorted({*session.erased, *names})
    for source in (session.sources[name] for name in names if name in session.sources):
        erasures.resolve(engine, source)
        session.erase_old_states(run, source, str(source.erased))
