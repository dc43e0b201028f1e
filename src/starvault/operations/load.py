"""`load`, and `plan`, which rehearses it."""

from collections.abc import Callable
from typing import NamedTuple

from starvault.audit import deliveries
from starvault.errors import RefusedFile
from starvault.intake.as_of import AsOf
from starvault.intake.landing import Landed, StillWritten
from starvault.operations import checks
from starvault.operations.arrivals import Arrivals
from starvault.operations.revisions import revise_history
from starvault.operations.session import Session, derive


class Request(NamedTuple):
    as_of: AsOf | None = None
    replace: bool = False
    allow_deletes: bool = False
    keep_going: bool = False
    rehearse: bool = False
    row_limit: int = 0
    is_ready: Callable[[Landed], bool] = lambda file: True


def load(session: Session, request: Request) -> None:
    if not request.rehearse:
        session.refuse_pending_changes(additions_too=False)
    arrivals = Arrivals(session, request.is_ready)
    while True:
        try:
            _attempt(session, arrivals, request)
            break
        except RefusedFile as refusal:
            if not request.keep_going or isinstance(refusal, StillWritten) or not arrivals.refuse(refusal):
                raise
    if not request.rehearse:
        arrivals.put_away()


def _attempt(session: Session, arrivals: Arrivals, request: Request) -> None:
    """One transaction: files into history, history into the vault and the marts, and then the checks."""
    batch = arrivals.sort(request.as_of, replace=request.replace)
    with session.run(rehearse=request.rehearse) as run:
        run.allow_deletes, run.row_limit = request.allow_deletes, request.row_limit
        changed = revise_history(session, run, batch.known, batch.landed, batch.replaced)
        changed += arrivals.seal(rehearse=request.rehearse)
        deliveries.record(run.engine, list(batch.landed), changed)
        derive(run)
        if batch.landed or run.stale:
            checks.run_declared(run)
