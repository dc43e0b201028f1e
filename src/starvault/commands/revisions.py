"""Applies new, withdrawn and replayed deliveries to history."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from starvault import history, sql
from starvault.audit.deliveries import Delivery, encoded, in_force
from starvault.commands.session import Session
from starvault.history import Revision
from starvault.model import ReadOptions, Source
from starvault.model.sources import side_tables
from starvault.runner import Run
from starvault.sources.reader import Reader


def revise_history(
    session: Session, run: Run, reader: Reader, deliveries: Sequence[Delivery], before: Mapping[Delivery, str]
) -> list[Delivery]:
    """Make history what the deliveries of status `loaded` give. `before` has the status that the earlier ones had.

    Gives the earlier deliveries whose records have changed.
    """
    changed = [delivery for delivery, status in before.items() if delivery.status != status]
    for delivery in changed:
        if delivery.status == "loaded" and before[delivery] in ("replaced", "waiting", "repeat"):
            replaced_in = delivery.withdrawn_run_id if before[delivery] == "replaced" else None
            run.undo_log.reported.returns.append((run.id, delivery.delivery_id, replaced_in or 0))
        delivery.withdrawn_run_id = None if delivery.status == "loaded" else run.id
    with reader.reading_ahead(list(run.model.sources.values())):
        for name, source in session.sources.items():
            of_source = [delivery for delivery in deliveries if delivery.source == name]
            read = _revise(session, run, reader, source, of_source, before)
            changed += (delivery for delivery in read if delivery in before)
    return changed


def _revise(
    session: Session,
    run: Run,
    reader: Reader,
    source: Source,
    of_source: list[Delivery],
    before: Mapping[Delivery, str],
) -> list[Delivery]:
    """Gives the deliveries that were read."""
    migration, loaded = session.migration, in_force(of_source)
    staying = [delivery for delivery in loaded if before.get(delivery) == "loaded"]
    gone = [delivery for delivery in of_source if before.get(delivery) == "loaded" and delivery.status != "loaded"]
    again = []
    if source.name in migration.to_reread:
        again = staying if migration.to_reread[source.name] else _still_archived(run, reader, source, staying)
    if upgrade := session.upgrade:
        again = again if migration.to_reread.get(source.name) else upgrade.to_read(again)
        gone += upgrade.under_former_as_of([delivery for delivery in of_source if before.get(delivery) == "loaded"])
    untouched = set(staying) - set(again)
    to_read = [delivery for delivery in loaded if delivery not in untouched]
    if not (to_read or gone or (source.name in migration.revised and loaded)):
        return []
    for delivery in (delivery for delivery in to_read if delivery in before and source.name in run.model.readings):
        today = run.model.reading(source.name, delivery.file_name, is_dump=delivery.is_dump(source))
        delivery.reading = encoded(_updated(delivery.settings(), today))
    # If every file is read again, the journal starts empty. An upgrade compares instead, so that `plan` shows the rows.
    starts_again = bool(again) and not untouched and not (upgrade and not migration.to_reread.get(source.name))
    is_first = starts_again or not (staying or gone)
    if starts_again:
        for table in (source.table, *side_tables(source)):
            run.engine.recreate(table, table)
    revision = Revision(source, loaded, to_read, gone, is_first)
    if source.name in migration.to_redate and not is_first:
        keys = f"SELECT DISTINCT {sql.names(source.origin.key)} FROM {source.table}"
        revision = revision._replace(revisited=run.engine.work("keys", keys).name)
    reader.must_keep_rows = set() if upgrade else set(again)
    history.revise(run, reader, revision)
    if upgrade:
        upgrade.warn(run, reader, source, loaded)
    return revision.to_read


def _still_archived(run: Run, reader: Reader, source: Source, deliveries: list[Delivery]) -> list[Delivery]:
    """For a new column, files that are no longer in the archive keep the rows that they gave."""
    lost = [delivery for delivery in deliveries if not reader.find(delivery)]
    if lost:
        run.report.warnings.append(
            f"{source.name}: {len(lost)} files, {lost[0].file_name} first, are no longer in the archive."
            " Their rows stay as they were read, with NULL in any new columns."
        )
    dumps = [delivery for delivery in deliveries if source.is_dumped or delivery.is_dump(source)]
    times = {delivery.as_of for delivery in {*lost} & {*dumps}}  # a dump is read whole
    left_out = {*lost, *(delivery for delivery in dumps if delivery.as_of in times)}
    return [delivery for delivery in deliveries if delivery not in left_out]


def _updated(old: ReadOptions, today: ReadOptions) -> ReadOptions:
    """A file's columns are read as they were. One that is added or retyped is read with today's settings.

    `from` and `unchanged` say what the cells mean, and not how they are written, so today's hold for every file.
    """
    fields = dict(old.fields)
    for name, field in today.fields.items():
        if name in fields and field.type == fields[name].type:
            fields[name] = replace(fields[name], trim=field.trim, computed=field.computed)
            continue
        nulls = None if today.nulls == old.nulls else today.nulls
        field = replace(field, nulls=nulls, timezone=None if today.timezone == old.timezone else today.timezone)
        if was := fields.get(name):  # the file keeps its spelling where today's model gives none
            field = replace(field, headers=tuple(dict.fromkeys(was.headers + field.headers)), optional=was.optional)
            fields[name] = replace(field, format=field.format or was.format, decimal=field.decimal or was.decimal)
        else:
            fields[name] = replace(field, optional=name not in today.key)
    old = replace(old, is_feed=today.is_feed, unchanged=today.unchanged, never_unchanged=today.never_unchanged)
    return replace(old, fields=fields, key=today.key, max_rejects=max(old.max_rejects, today.max_rejects))
