"""`load`, and `plan`, which rehearses it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from typing import TYPE_CHECKING, NamedTuple

from starvault.audit import deliveries
from starvault.commands import checks
from starvault.commands.archiving import Archiving
from starvault.commands.arrivals import Arrivals
from starvault.commands.repair import emptied_by_migration, upgrade
from starvault.commands.revisions import revise_history
from starvault.commands.session import Session
from starvault.errors import ModelError, RefusedFile, SourceError
from starvault.sources.classifier import Permissions
from starvault.storage.as_of import AsOf
from starvault.storage.landing import Landed

if TYPE_CHECKING:
    from starvault.commands.extractions import Extractions


class Request(NamedTuple):
    as_of: AsOf | None = None
    replace: bool = False
    allow_deletes: bool = False
    keep_going: bool = False
    rehearse: bool = False
    row_limit: int = 0
    is_ready: Callable[[Landed], bool] = lambda file: True
    tenant: str | None = None
    allow_future: bool = False


def load(session: Session, request: Request) -> None:
    if request.rehearse:
        session.carried.warnings += filter(None, [emptied_by_migration(session)])
    else:
        session.refuse_pending_changes(additions_too=False)
        upgrade(session)
    session.allow_future = request.allow_future
    permissions = Permissions(session.report.started_at, request.as_of, request.replace, request.allow_future)
    arrivals = Arrivals(session, request.is_ready, permissions)
    extractions = _extractions(session, request.tenant)
    with closing(arrivals.contents):
        while True:
            try:
                archiving = _attempt(session, arrivals, extractions, request)
                break
            except (RefusedFile, SourceError) as refusal:
                if isinstance(refusal, RefusedFile) and arrivals.replace_dumps(refusal):
                    continue
                if not request.keep_going:
                    raise
                is_left_out = extractions and extractions.refuse(refusal)
                if not is_left_out and not (isinstance(refusal, RefusedFile) and arrivals.refuse(refusal)):
                    raise
    if not request.rehearse:
        archiving.put_away()


def _extractions(session: Session, tenant: str | None) -> "Extractions | None":
    if tenant is not None and not any(one.connection and one.tenant for one in session.model.settings.sources.values()):
        raise ModelError("--tenant needs a database source with a `tenant`. Name the column there, or load without it.")
    if not session.project.has_databases:
        return None
    from starvault.commands.extractions import Extractions

    return Extractions(session, tenant)


def _keeping_erased(session: Session) -> AbstractContextManager[None]:
    if not session.erased:
        return nullcontext()
    from starvault.commands.erase import keeping_erased

    return keeping_erased(session)


def _attempt(session: Session, arrivals: Arrivals, extractions: "Extractions | None", request: Request) -> Archiving:
    """One transaction: files into history, history into the vault and the marts, and then the checks."""
    batch = arrivals.sort()
    archiving = Archiving(session, arrivals.accepted, arrivals.refused)
    with session.run(rehearse=request.rehearse) as run:
        run.allow_deletes, run.row_limit = request.allow_deletes, request.row_limit
        with _keeping_erased(session):
            reader = session.reader(batch.landed)
            changed = revise_history(session, run, reader, batch.deliveries, batch.before)
            arrivals.check_read(reader, batch)
            changed += archiving.seal(rehearse=request.rehearse)
            deliveries.record(run.engine, list(batch.landed), changed)
            extracted = extractions and extractions.take(run, session.next_delivery_id + len(batch.landed))
        session.derive(run)
        if batch.landed or extracted or run.stale:
            checks.run_declared(run, session.project)
        if extractions and not request.rehearse:
            extractions.put_away()
    return archiving
