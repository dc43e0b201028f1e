"""Applies new, withdrawn and replayed deliveries to history, and records them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from starvault import history
from starvault.audit.deliveries import Delivery, encoded
from starvault.history import Revision
from starvault.intake.reader import Reader
from starvault.model.design import Source
from starvault.model.reading import Reading
from starvault.operations.session import Session
from starvault.timeline.run import Run


def revise_history(
    session: Session,
    run: Run,
    known: Sequence[Delivery],
    landed: Mapping[Delivery, Path],
    withdrawn: Sequence[Delivery],
) -> list[Delivery]:
    """`known` holds the earlier deliveries of the sources concerned. Gives those whose records have changed."""
    reader, changed = session.reader(landed), list(withdrawn)
    for delivery in withdrawn:
        delivery.withdrawn_run_id = run.id
    with reader.reading_ahead(list(run.model.sources.values())):
        for name, source in run.model.sources.items():
            new, gone, earlier = ([one for one in group if one.source == name] for group in (landed, withdrawn, known))
            earlier = [one for one in earlier if one.status == "loaded"]
            all_needed = session.migration.replays.get(name, False)
            again = _to_read_again(run, reader, source, earlier, all_needed) if name in run.replayed else []
            if new or gone or again:
                is_first = len(again) == len(earlier) and (bool(again) or not gone)
                if again and is_first:
                    _empty(run, source)
                in_force, fresh = (sorted(old + new, key=lambda one: one.order) for old in (earlier, again))
                history.revise(run, reader, revision := Revision(source, in_force, fresh, gone, is_first))
                changed += [delivery for delivery in revision.fresh if delivery not in landed]
    return changed


def _empty(run: Run, source: Source) -> None:
    for table in (source.table, *([source.aside] if source.key and source.mode != "changes" else [])):
        run.engine.drop(table)
        run.engine.create(table)


def _to_read_again(
    run: Run, reader: Reader, source: Source, earlier: list[Delivery], all_needed: bool
) -> list[Delivery]:
    """For a new column, files that are no longer in the archive keep the rows that they gave."""
    lost = [] if all_needed else [delivery for delivery in earlier if not reader.find(delivery)]
    if lost:
        run.report.warnings.append(
            f"{source.name}: {len(lost)} files, {lost[0].file_name} first, are no longer in the archive."
            " Their rows stay as they were read, with NULL in new columns."
        )
    lost_dumps = {delivery.as_of for delivery in lost} if source.mode == "snapshot" else set()
    again = [delivery for delivery in earlier if delivery not in lost and delivery.as_of not in lost_dumps]
    for delivery in again:
        delivery.reading = encoded(_updated(delivery.settings(), run.model.readings[source.name]))
    return again


def _updated(old: Reading, new: Reading) -> Reading:
    """A file is spelled as it was, but gives the columns and types of today's model. It may lack the new ones."""
    fields = dict(old.fields)
    for name, field in new.fields.items():
        if name not in fields:
            fields[name] = replace(field, optional=name not in new.key)
        elif field.type == fields[name].type:
            fields[name] = replace(fields[name], trim=field.trim)
        else:
            headers = tuple(dict.fromkeys(fields[name].headers + field.headers))
            fields[name] = replace(
                field, headers=headers, optional=fields[name].optional, format=field.format or fields[name].format
            )
    return replace(old, fields=fields, key=new.key, max_rejects=max(old.max_rejects, new.max_rejects))
