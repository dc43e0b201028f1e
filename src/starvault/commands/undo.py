"""`undo`: withdraws a delivery, as if it had never come."""

from pathlib import PurePath

from starvault.audit import deliveries
from starvault.audit.deliveries import Delivery
from starvault.audit.report import FileOutcome
from starvault.commands.revisions import revise_history
from starvault.commands.session import Session
from starvault.errors import RefusedFile, StarvaultError
from starvault.model.file_names import unpacked_name
from starvault.model.sources import as_delivered
from starvault.sources.classifier import repeat_key, set_statuses
from starvault.storage import archive
from starvault.storage.as_of import AsOf
from starvault.storage.landing import Folders


def undo(session: Session, name: str, as_of: AsOf | None) -> None:
    """A file's repeats go with it, and the files that it replaced come back."""
    session.refuse_pending_changes()
    known = session.deliveries(*session.model.sources)
    before = session.statuses(known)
    named = _named(name, as_of, [other for other in known if not other.is_withdrawn])
    successors = [successor for delivery in named for successor in _withdraw(session, delivery, known)]
    delivery = named[0]
    for file in (other for other in known if other.status != before[other]):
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
        session.update_tables(run)


def _withdraw(session: Session, delivery: Delivery, known: list[Delivery]) -> list[Delivery]:
    """Set the statuses of its source's deliveries. Gives those that it had replaced."""
    source = session.model.sources[delivery.source]
    is_dump = delivery.is_dump(source)
    files = [other for other in known if other.source == source.name and other.is_dump(source) == is_dump]
    same_time = [other for other in files if other.written_as_of == delivery.written_as_of]
    repeats = [other for other in same_time if other.status == "repeat" and repeat_key(other) == repeat_key(delivery)]
    withdrawn = [delivery] if delivery.status == "repeat" else [delivery, *repeats]
    for file in withdrawn:
        _finish_archiving(session.folders, file)
        file.status = "undone"
    successors = [other for file in withdrawn for other in _bring_back(file, files, same_time)]
    for time in {other.written_as_of for other in (delivery, *successors)}:
        if in_force := [other for other in files if other.written_as_of == time and not other.is_withdrawn]:
            set_statuses(as_delivered(source, is_dump=is_dump), in_force)
    return successors


def _finish_archiving(folders: Folders, delivery: Delivery) -> None:
    """A crash may have left the file in the landing folder, where the next load would take it again."""
    left, target = folders.in_landing(delivery.file_name), folders.in_archive(delivery.archive_path)
    if target.exists() or archive.locate(folders, delivery) != left:
        return
    if not folders.keep_landed:
        left.move_to(target, left.stamp())
    elif delivery.checksum == delivery.archive_checksum:  # else it holds erased values
        target.copy_from(left, left.stamp())


def _bring_back(correction: Delivery, files: list[Delivery], same_time: list[Delivery]) -> list[Delivery]:
    """Revive the files that a correction replaced, and give them.

    If a second version of a dump had several files, the first comes back when the last of those is undone.
    """
    in_force = {other.file_name: other for other in same_time if not other.is_withdrawn}
    replaced = [other for other in files if other.status == "replaced" and other.replaced_by == correction.delivery_id]
    same_run = [file for file in same_time if file.run_id == correction.run_id]
    together = {file.delivery_id: unpacked_name(file.file_name) for file in same_run}
    is_second_version = any(
        unpacked_name(old.file_name) != together[old.replaced_by] for old in files if old.replaced_by in together
    )
    sibling = next((other for other in in_force.values() if other.run_id == correction.run_id), None)
    for old in replaced:
        if is_second_version and sibling:
            old.replaced_by = sibling.delivery_id
        elif old.file_name not in in_force:
            old.status, old.replaced_by = "loaded", None
    return replaced


def _named(name: str, as_of: AsOf | None, in_force: list[Delivery]) -> list[Delivery]:
    """A file's delivery to each of its sources.

    It goes by its path in the landing folder, by its path in the archive, or by its name alone.
    """
    path = PurePath(name)
    candidates = [file for file in in_force if not as_of or as_of.time in (file.written_as_of, file.as_of)]
    same_name = [file for file in candidates if PurePath(file.file_name).name == path.name]
    matches = (
        [file for file in candidates if f"/{path.as_posix()}".endswith(f"/{file.archive_path}")]
        or [file for file in candidates if file.file_name == path.as_posix()]
        or [file for file in same_name if f"/{path.as_posix()}".endswith(f"/{file.file_name}")]
        or [file for file in candidates if PurePath(file.file_name).name == name]
    )
    if len({(file.file_name, file.written_as_of) for file in matches}) == 1:
        file = matches[0].file_name, matches[0].written_as_of
        return [other for other in in_force if (other.file_name, other.written_as_of) == file]
    if matches:
        listed = "".join(f"\n  {file.archive_path}" for file in matches[-10:])
        raise StarvaultError(
            f"{len(matches)} deliveries are named {name}. Add --as-of, or give the path in the archive:{listed}"
        )
    raise StarvaultError(f"No delivery in force is named {name}. audit.deliveries lists them.")
