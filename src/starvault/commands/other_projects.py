"""Keeps a project out of another's warehouse. A warehouse records its archive, which shows whose it is."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from starvault.audit import schemas
from starvault.audit.state import State
from starvault.audit.tables import DELIVERIES, REPEATS, STATE
from starvault.commands.openlineage.names import table_name
from starvault.engines import Engine
from starvault.engines.schemas import SchemaNames
from starvault.errors import EngineError, ModelError
from starvault.storage.landing import LEDGER, Folders

if TYPE_CHECKING:
    from starvault.commands.session import Session

REMEDY = "Give this project a `warehouse` of its own. If it is the same project, point `archive` to its files."


def address_of(engine: Engine) -> str:
    """Where the warehouse is, without a user or a password, and whatever the working folder."""
    return " ".join(table_name(engine, STATE))


def check_archive(session: "Session") -> list[str]:
    """Refuse a warehouse that belongs with another archive. Gives a warning where that is in doubt."""
    state, archive, head = session.state, session.folders.archive, session.ledger.head
    recorded = state.get("archive", str, "")  # format 1 has none
    if not state.exists or recorded == str(archive):
        return []
    is_url, named = "://" in recorded, recorded or "another folder"
    target, override = session.project.target, session.project.override
    if target is not None and override:  # it may have been meant for the main warehouse
        has_moved = head and not is_url and not Path(recorded).exists()
        is_other = not has_moved if recorded else _lacks_all_files(session)
        if is_other:
            raise ModelError(
                f"{override[0]} overrides the warehouse of the target `{target}` with one that has {named} as its"
                f" archive, and not {archive}. Leave it out, and name the warehouse in the target."
            )
    is_other_model = session.migration.lossy and (recorded or session.migration.retired_now())
    is_same_warehouse = state.get("address", str, "") == address_of(session.engine)
    if head and recorded and is_same_warehouse and (is_url or Path(recorded, LEDGER).exists()):
        return [
            f"This warehouse was last loaded with {recorded} as its archive, and not {archive}. If that is another copy"
            " of this project, give each its own `warehouse`: neither archive will hold all the files."
        ]
    if head or not (recorded or is_other_model) or not _lacks_all_files(session):
        return []
    if is_other_model:  # it would look like a changed one, and `migrate` would drop the first project's tables
        raise ModelError(f"This warehouse was built from another model, with {named} as its archive. {REMEDY}")
    # A store is not asked, as this project's credentials are not meant for it. There `migrate` says that it is lost.
    is_still_there = session.report.command != "migrate" if is_url else Path(recorded, LEDGER).exists()
    if is_still_there and is_same_warehouse:
        if_lost = " If that archive is lost, run `starvault migrate` once." if is_url else ""
        raise ModelError(f"This warehouse has {recorded} as its archive, and not {archive}. {REMEDY}{if_lost}")
    return [
        f"This warehouse had {recorded} as its archive, and {archive} has none of its files, so late dumps, `undo` and"
        " `restore` may fail. Copy them there. If another project loads this warehouse too, give each its own."
    ]


def check_new_schemas(state: State, folders: Folders) -> None:
    """Before other `schemas` than the recorded ones are first written to."""
    engine, audit, remedy = state.engine, state.engine.schemas.real("audit"), schemas.REMEDY
    if state.exists:
        if schemas.recorded_schemas(state).renamed != engine.schemas.renamed and _has_files(engine, folders) is False:
            raise ModelError(f"The warehouse that is recorded in the schema {audit} has another archive. {remedy}")
        return
    # Format 1 has the usual names, and no record in its archive that would stop a second warehouse.
    with schemas.under_names(engine, SchemaNames()), suppress(EngineError):  # another project's may be closed to us
        if engine.exists(DELIVERIES) and not engine.exists(REPEATS) and _has_files(engine, folders):
            raise ModelError(f"The archive is that of the warehouse in the schema audit, and not {audit}. {remedy}")


def _has_files(engine: Engine, folders: Folders) -> bool | None:
    """Whether the archive has any file that the warehouse has loaded. None if it has loaded none."""
    paths = engine.rows(f"SELECT archive_path FROM {DELIVERIES} ORDER BY delivery_id DESC")
    return any(folders.in_archive(path).exists() for (path,) in paths) if paths else None


def _lacks_all_files(session: "Session") -> bool:
    return _has_files(session.engine, session.folders) is False
