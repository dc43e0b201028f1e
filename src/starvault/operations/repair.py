"""`undo`, `migrate` and `rebuild`: each says what is touched, and the kernel does the rest."""

from pathlib import PurePath

from starvault.audit import deliveries
from starvault.audit.deliveries import Delivery
from starvault.audit.report import FileOutcome
from starvault.errors import StarvaultError
from starvault.intake import archive
from starvault.intake.as_of import AsOf
from starvault.operations import checks
from starvault.operations.revisions import revise_history
from starvault.operations.session import Session
from starvault.operations.shapes import wanted_shapes


def undo(session: Session, name: str, as_of: AsOf | None) -> None:
    session.refuse_pending_changes()
    known = session.deliveries(*session.model.sources)
    delivery = _named(name, as_of, [one for one in known if one.status == "loaded"])
    left = session.folders.landing / delivery.file_name
    if archive.find(session.folders, delivery) == left:  # or the next load would take it again
        archive.move(left, session.folders.archive / delivery.archive_path)
    delivery.status = "undone"
    session.report.files.append(FileOutcome(delivery.file_name, "undone", delivery.source, delivery.as_of))
    with session.run() as run:
        deliveries.record(run.engine, changed=revise_history(session, run, known, {}, [delivery]))
        session.rewind(delivery.source)
        session.derive(run)


def _named(name: str, as_of: AsOf | None, in_force: list[Delivery]) -> Delivery:
    """A delivery goes by its path in the landing folder, by its path in the archive, or by its name alone."""
    path = PurePath(name)
    candidates = [one for one in in_force if not as_of or one.as_of == as_of.time]
    found = (
        [one for one in candidates if f"/{path.as_posix()}".endswith(f"/{one.archive_path}")]
        or [one for one in candidates if one.file_name == path.as_posix()]
        or [
            one
            for one in candidates
            if PurePath(one.file_name).name == path.name and f"/{path.as_posix()}".endswith(f"/{one.file_name}")
        ]
        or [one for one in candidates if PurePath(one.file_name).name == name]
    )
    if len(found) == 1:
        return found[0]
    if found:
        listed = "".join(f"\n  {one.archive_path}" for one in found[-10:])
        raise StarvaultError(
            f"{len(found)} deliveries are named {name}. Add --as-of, or give the path in the archive:{listed}"
        )
    raise StarvaultError(f"No delivery in force is named {name}. audit.deliveries lists them.")


def migrate(session: Session) -> None:
    known = session.deliveries(*session.migration.replays)
    with session.run() as run:
        deliveries.record(run.engine, changed=revise_history(session, run, known, {}, []))
        session.derive(run)
        if run.stale:
            checks.run_declared(run, session.project)


def rebuild(session: Session) -> None:
    """Python functions are called again too, as what they depend on may have changed."""
    session.refuse_pending_changes()
    with session.run() as run:
        for shape in wanted_shapes(run.model).values():
            if shape.kind == "memo":
                run.engine.drop(shape.table)
                run.engine.create(shape.table)
        run.stale |= set(run.model.tables())
        session.derive(run)
