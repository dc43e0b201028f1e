"""The star schema."""

from starvault.mart import aggregates, bridges, calendars, dimensions, facts, inferred, references, unique
from starvault.timeline.run import Run


def derive(run: Run) -> None:
    """Facts create and retire inferred rows, so the order is: real rows, inferred rows, facts."""
    mart = run.model.mart
    moves = {name: dimensions.update(run, dimension) for name, dimension in mart.dimensions.items()}
    batches = [batch for fact in mart.facts.values() for batch in facts.prepare(run, fact, moves)]
    for name, dimension in mart.dimensions.items():
        inferred.provide(run, dimension, moves[name], facts.unmatched(batches, dimension))
    for batch in batches:
        facts.publish(run, batch, moves)
    for name, dimension in mart.dimensions.items():
        inferred.retire(run, dimension, moves[name])
    references.update(run)
    for calendar in mart.calendars.values():
        calendars.update(run, calendar)
    for bridge in mart.bridges.values():
        bridges.update(run, bridge)
    for aggregate in mart.aggregates.values():
        aggregates.update(run, aggregate)
    unique.check(run)
    if run.failure:
        raise run.failure
