"""`verify`: a rebuild that is rolled back must find nothing to write, and the invariants must hold."""

from collections.abc import Iterator, Sequence

from starvault import history, sql
from starvault.audit.deliveries import Delivery
from starvault.commands.migrate import upgrade
from starvault.commands.session import Session
from starvault.errors import CheckFailed
from starvault.history import Revision
from starvault.model import Source
from starvault.model.sources import is_mixed, side_tables
from starvault.runner import Run
from starvault.sql import MAX


def verify(session: Session, *, against_archive: bool, against_source: bool = False) -> None:
    if session.upgrade:  # which reads the archive again, derives everything from it, and compares that
        upgrade(session, rehearse=True)
        if against_source and session.project.has_databases:
            session.report.warnings.append(
                "An earlier starvault wrote this warehouse, so it was not compared with its source databases."
                " Upgrade it with `starvault load`, and verify again."
            )
        return
    session.refuse_pending_changes()
    known = [delivery for delivery in session.deliveries(*session.model.sources) if delivery.status == "loaded"]
    with session.run(rehearse=True) as run:
        problems = [
            f"{table}: {count:,} {what}"
            for table, what, select in _invariants(run, known)
            if (count := run.engine.value(select))
        ]
        if not problems:  # deriving again relies on the invariants
            for source in run.model.sources.values() if against_archive else ():
                of_source = [delivery for delivery in known if delivery.source == source.name]
                run.replayed.add(source.name)
                history.revise(run, session.reader(), Revision(source, of_source, list(of_source), [], is_first=False))
            run.redefined |= set(run.model.tables())
            session.update_tables(run)
            problems = [
                f"{step.table}: {step.inserted:,} rows are missing, {step.updated:,} differ"
                f" and {step.deleted:,} should not be there"
                for step in run.report.steps
                if step.written
            ]
        if against_source and not problems and session.project.has_databases:
            from starvault.commands.extraction import verify_sources

            verify_sources(session, run)
    if problems:
        listed = "".join(f"\n  {problem}" for problem in problems)
        raise CheckFailed(
            f"The warehouse is not what its deliveries give:{listed}\n"
            "`starvault rebuild` repairs the vault and the marts."
            " To repair history, run `starvault restore` on a new warehouse."
        )


def _invariants(run: Run, known: Sequence[Delivery]) -> Iterator[tuple[str, str, str]]:
    """Those that deriving again would not show: each query counts the breaches."""
    nodes = [node for node in run.model.owners().values() if node.table.key]
    identities = [(node.table, key) for node in nodes for key in (node.table.key, *node.unique_keys)]
    for table, key in identities:
        twice = f"SELECT 1 AS n FROM {table} GROUP BY {sql.names(key)} HAVING count(*) > 1"
        yield table.label, f"values of {', '.join(key)} stand more than once", f"SELECT count(*) FROM ({twice}) t"
    for source in run.model.sources.values():
        yield from _of_history(run, source, [delivery for delivery in known if delivery.source == source.name])


def _of_history(run: Run, source: Source, of_source: Sequence[Delivery]) -> Iterator[tuple[str, str, str]]:
    table, label = source.table, source.table.label
    in_force = run.engine.values([(delivery.delivery_id,) for delivery in of_source], {"_delivery_id": "integer"})
    orphans = f"SELECT count(*) FROM {table} j WHERE NOT {sql.among(['_delivery_id'], 'j', in_force)}"
    yield label, "rows come from no delivery in force", orphans
    following = f"lead(_valid_from) OVER (PARTITION BY {sql.names(source.origin.key)} ORDER BY _valid_from, _valid_to)"
    chain = f"SELECT _valid_to, coalesce({following}, {MAX}) AS _next FROM {table}"
    yield label, "rows do not end where the next begins", f"SELECT count(*) FROM ({chain}) j WHERE _valid_to <> _next"
    if is_mixed(source) or source.settings.dumps or source.settings.complete_for or source.mode == "intervals":
        return
    if source.mode != "snapshot":
        stored = " + ".join(f"(SELECT count(*) FROM {rows})" for rows in (table, *side_tables(source)))
        read = sum(delivery.rows_kept for delivery in of_source)
        yield label, "rows more or fewer than were read", f"SELECT abs({stored} - {read})"
    elif last := [delivery for delivery in of_source if delivery.as_of == of_source[-1].as_of]:
        alive = f"SELECT count(*) AS n FROM {table} WHERE _op <> 'D' AND _next_as_of = {MAX}"
        rejected = f"SELECT count(*) FROM {source.rejected_keys} WHERE _as_of = {run.engine.literal(last[0].as_of)}"
        low = sum(delivery.rows_kept for delivery in last)
        excess = f"SELECT greatest({low} - n, n - {low + run.engine.value(rejected)}, 0) FROM ({alive}) j"
        yield label, "keys more or fewer than the last dump has", excess
