"""Moves the files of one load from the landing folder to the archive or to rejected/."""

from collections.abc import Mapping, Sequence
from itertools import count

from starvault.audit.deliveries import Delivery
from starvault.errors import StarvaultError
from starvault.intake import archive, landing
from starvault.intake.blanking import Blanked, blanked, erased_keys
from starvault.intake.landing import Landed
from starvault.intake.sorting import Arrival
from starvault.operations.session import Session


class Archiving:
    """`refused` gives each refused file's reason."""

    def __init__(self, session: Session, accepted: Sequence[Arrival], refused: Mapping[Landed, str]) -> None:
        self.session, self.folders, self.sources = session, session.folders, session.model.sources
        self.accepted, self.refused = accepted, refused
        self.copies: dict[Landed, Blanked] = {}
        for arrival in accepted:
            arrival.file.refuse_if_unusable()

    def seal(self, *, rehearse: bool) -> list[Delivery]:
        """Take the read files' checksums, and blank erased keys. Gives earlier deliveries that this changes."""
        session, changed = self.session, []
        keys = {
            name: erased_keys(session.engine, self.sources[name])
            for name in {one.source for one in self.accepted} & {*session.erased}
        }
        for file, name, path, delivery in self.accepted:
            if delivery and not delivery.checksum:
                delivery.checksum = delivery.archive_checksum = file.checksum()
            file.refuse_if_changed()
            if name in keys and not rehearse:
                reading = delivery.settings() if delivery else session.model.readings[name]
                target = self.folders.archive / path
                if copy := blanked(
                    session.engine, self.sources[name], keys[name], file.path, target, reading, delivery
                ):
                    self.copies[file] = copy
                    changed += [delivery] if delivery and delivery.run_id != session.report.run_id else []
        return changed

    def put_away(self) -> None:
        """After the commit. Whatever a failure leaves in the landing folder, the next load recognises."""
        try:
            for file, _, path, _ in self.accepted:
                if landing.stamp_of(file.path) != file.stamp:
                    self.session.report.warnings.append(
                        f"{file.name} changed after it was loaded, and was not archived."
                    )
                elif file in self.copies:
                    self.copies[file].put_in_place()
                    file.path.unlink()
                else:
                    archive.move(file.path, self.folders.archive / path)
            for file, reason in self.refused.items():
                target = self.folders.rejected / file.name
                others = (self.folders.rejected / f"v{number}" / file.name for number in count(2))
                target = next(free for free in others if not free.exists()) if target.exists() else target
                archive.move(file.path, target)
                target.with_name(f"{target.name}.reason.txt").write_text(f"{file.name}: {reason}\n", encoding="utf-8")
        except OSError as error:
            raise StarvaultError(
                f"The load is published, but a file could not leave the landing folder: {error.filename}:"
                f" {error.strerror}. Fix that, and the next load moves it."
            ) from None
