"""`undo`, `migrate`, an upgrade and `rebuild`: each says what is touched, and the kernel does the rest."""

from pathlib import PurePath

from starvault.audit import deliveries
from starvault.audit.deliveries import Delivery
from starvault.audit.report import FileOutcome, Report
from starvault.commands import checks
from starvault.commands.revisions import revise_history
from starvault.commands.session import Session
from starvault.errors import ModelError, RefusedFile, StarvaultError
from starvault.runner.run import Run
from starvault.sources.classifier import repeat_key, settle
from starvault.storage import archive
from starvault.storage.as_of import AsOf
from starvault.tables.dimensions import Dimension
from starvault.tables.facts import Fact


def undo(session: Session, name: str, as_of: AsOf | None) -> None:
    """A file's repeats go with it, and the files that it replaced come back."""
    session.refuse_pending_changes()
    known = session.deliveries(*session.model.sources)
    before = session.statuses(known)
    delivery = _named(name, as_of, [one for one in known if not one.is_withdrawn])
    same_time = [one for one in known if (one.source, one.written_as_of) == (delivery.source, delivery.written_as_of)]
    repeats = [one for one in same_time if one.status == "repeat" and repeat_key(one) == repeat_key(delivery)]
    withdrawn = [delivery] if delivery.status == "repeat" else [delivery, *repeats]
    for file in withdrawn:
        left = session.folders.landing / file.file_name
        if archive.find(session.folders, file) == left:  # or the next load would take it again
            archive.move(left, session.folders.archive / file.archive_path)
        file.status = "undone"
    own = [one for one in known if one.source == delivery.source]
    successors = [one for file in withdrawn for one in _bring_back(file, own)]
    for time in {one.written_as_of for one in (delivery, *successors)}:
        if standing := [one for one in own if one.written_as_of == time and not one.is_withdrawn]:
            settle(session.model.sources[delivery.source], standing)
    for file in (one for one in own if one.status != before[one]):
        reason = {"loaded": "it is in force again", "waiting": "its dump now lacks a part"}.get(file.status)
        session.report.files.append(FileOutcome(file.file_name, file.status, file.source, file.as_of, reason))
    with session.run() as run:
        try:
            changed = revise_history(session, run, session.reader(), known, before)
        except RefusedFile as refusal:
            if not successors:
                raise
            way_out = (
                f"{refusal.reason}\nThis `undo` would bring back the file that {delivery.file_name} corrected. If"
                " several files were corrected together, copy their earlier versions from the archive to the landing"
                " folder, and run `starvault load --replace`."
            )
            raise RefusedFile(refusal.file_name, way_out, refusal.line) from None
        deliveries.record(run.engine, changed=changed + successors)
        if session.model.sources[delivery.source].settings.connection:
            session.rewind(delivery.source)
        session.derive(run)


def _bring_back(correction: Delivery, own: list[Delivery]) -> list[Delivery]:
    """Revive the files that a correction replaced, and give them.

    If a second version of a dump had several files, the first comes back when the last of those is undone.
    """
    standing = {
        one.file_name: one for one in own if one.written_as_of == correction.written_as_of and not one.is_withdrawn
    }
    replaced = [one for one in own if one.status == "replaced" and one.replaced_by == correction.delivery_id]
    together = {
        file.delivery_id: file.file_name.removesuffix(".gz")
        for file in own
        if (file.run_id, file.written_as_of) == (correction.run_id, correction.written_as_of)
    }
    is_second_version = any(
        old.file_name.removesuffix(".gz") != together[old.replaced_by] for old in own if old.replaced_by in together
    )
    sibling = next((one for one in standing.values() if one.run_id == correction.run_id), None)
    for old in replaced:
        if is_second_version and sibling:
            old.replaced_by = sibling.delivery_id
        elif old.file_name not in standing:
            old.status, old.replaced_by = "loaded", None
    return replaced


def _named(name: str, as_of: AsOf | None, in_force: list[Delivery]) -> Delivery:
    """A delivery goes by its path in the landing folder, by its path in the archive, or by its name alone."""
    path = PurePath(name)
    candidates = [one for one in in_force if not as_of or as_of.time in (one.written_as_of, one.as_of)]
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
    if problem := emptied_by_migration(session):
        raise StarvaultError(problem)
    with session.run() as run:
        _apply_model(session, run)
        if run.stale:
            checks.run_declared(run, session.project)


def _apply_model(session: Session, run: Run) -> None:
    known = session.deliveries(*session.migration.revised)
    changed = revise_history(session, run, session.reader(), known, session.statuses(known))
    deliveries.record(run.engine, changed=changed)
    session.derive(run)


def emptied_by_migration(session: Session) -> str | None:
    """Why the changed model looks like a renamed source whose history would be left behind, if it does."""
    migration, model = session.migration, session.model
    if not (retired := migration.retired_now()):
        return None
    delivering = {one.source for one in session.deliveries(*retired, *model.sources) if one.status == "loaded"}
    if not (former := [name for name in retired if name in delivering]):
        return None
    targets: list[Dimension | Fact] = [*model.of(Dimension).values(), *model.of(Fact).values()]
    for target in targets:
        origin = model.owners()[target.derivation.origin.table.label]
        is_on_hub = origin.table.schema == "vault"
        sources = [journal.name for journal in origin.inputs()] if is_on_hub else [origin.name]
        is_new = isinstance(target, Dimension) and origin.table.label not in migration.stored
        was = migration.stored.get(target.table.label)
        has_moved = was and (is_on_hub or was.definition.get("origin") != target.definition["origin"])
        if sources and delivering.isdisjoint(sources) and (is_new or has_moved):
            return (
                f"{target.table.label} would have no rows: {sources[0]} has no deliveries, and {former[0]}, which has,"
                f" is no longer named. If they are one source, give {sources[0]} `renamed_from: {former[0]}`."
                f" If not, load {sources[0]} first, while the model still names {former[0]}."
            )
    return None


def upgrade(session: Session, *, rehearse: bool = False) -> None:
    """Take a warehouse of an earlier format to today's, in a run of its own, unless that changes a stored row."""
    if not session.upgrade:
        return
    session.refuse_pending_changes(additions_too=False)
    command = session.report
    session.report = session.carried = Report(command="upgrade", run_id=command.run_id, started_at=command.started_at)
    session.upgrade.must_keep_rows = True
    try:
        with session.run(rehearse=rehearse) as run:
            _apply_model(session, run)
            if changed := list(session.upgrade.changed_tables(session.migration.wanted)):
                raise ModelError(
                    f"An earlier starvault wrote this warehouse, and today's rules change rows of {', '.join(changed)}."
                    " See them with `starvault plan --rows`, and apply them with `starvault migrate`. If a source's"
                    " `effective_at` says when something holds in the world, give it `business_dates: true` first."
                )
    finally:
        session.report = command
    session.clear_report()
    if not rehearse:
        session.read_warehouse()


def rebuild(session: Session) -> None:
    """Python functions are called again too, as what they depend on may have changed."""
    session.refuse_pending_changes()
    with session.run() as run:
        for shape in session.migration.wanted.values():
            if shape.kind == "memo":
                run.engine.drop(shape.table)
                run.engine.create(shape.table)
        run.redefined |= set(run.model.tables())
        session.derive(run)
