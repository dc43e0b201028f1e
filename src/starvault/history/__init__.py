"""The journal of each source: deliveries in, touched keys out."""

from starvault import sql
from starvault.engines import Work
from starvault.history import append, changes, journal, snapshot
from starvault.history.dumps import Chain
from starvault.history.journal import Revision
from starvault.intake.blanking import personal_columns
from starvault.intake.reader import Reader
from starvault.model.design import Source
from starvault.timeline.run import Run

__all__ = ["Revision", "blank", "revise"]

DEEP = 200  # versions of one key
MODES = {"snapshot": snapshot.revise, "changes": changes.revise, "append": append.revise}


def revise(run: Run, reader: Reader, revision: Revision) -> None:
    """Make a source's journal what its deliveries in force give."""
    source = revision.source
    with run.step(source.table) as step:
        run.touched[source.table.label] = MODES[source.mode](run, reader, revision)
        _note_depth(run, source)
        step.read += sum(delivery.rows_read for delivery in revision.fresh)
        step.rejected += sum(delivery.rows_rejected for delivery in revision.fresh)


def _note_depth(run: Run, source: Source) -> None:
    """Joins by time then take more care. Only facts make them."""
    for scope in run.touched[source.table.label]:
        if run.model.mart.facts and source.mode != "append" and not scope.single and not run.is_deep(source.origin):
            many = f"SELECT 1 FROM {scope.rows} j GROUP BY {sql.names(source.key)} HAVING count(*) > {DEEP} LIMIT 1"
            run.deep |= {source.table.label} if run.engine.rows(many) else set()


def blank(run: Run, reader: Reader, revision: Revision, keys: Work) -> None:
    """Give the keys the journal that they would have had if their personal columns had always been empty."""
    source = revision.source
    with run.step(source.table):
        stored = journal.stored_rows(run, source, keys)
        cells = {name: sql.quote(name) for name in source.table.columns}
        cells |= {name: run.engine.cast("NULL", source.stored[name]) for name in personal_columns(source)}
        wanted = f"(SELECT {sql.aliased(cells)}, _op <> 'D' AS _is_present FROM {stored})"
        if source.mode == "snapshot":
            wanted = snapshot.Snapshots(run, reader, revision, Chain(revision)).as_journal(wanted)
        run.touched[source.table.label] = journal.rewrite(run, source, keys, wanted, stored, reread=True)
