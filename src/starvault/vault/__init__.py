"""The Data Vault, raw and business. A model without one has nothing to do here."""

from starvault.timeline.run import Run
from starvault.timeline.sync import Changes
from starvault.vault import hubs, links, same_as, satellites


def derive(run: Run) -> None:
    vault = run.model.vault
    members = {name: hubs.update(run, hub) for name, hub in vault.hubs.items()}
    _follow_renumbering(run, list(members.values()))
    _follow_renumbering(run, [links.update(run, link) for link in vault.links.values()])
    for link in vault.links.values():
        links.update_effectivity(run, link)
    for satellite in vault.satellites.values():
        satellites.update(run, satellite)
    for rule in vault.rules.values():
        satellites.update_rule(run, rule)
    for name, duplicates in vault.same_as.items():
        same_as.update(run, duplicates, members[name])


def _follow_renumbering(run: Run, changes: list[Changes | None]) -> None:
    """A sequence key that is gone cannot be computed from history, so all that could hold one is derived again."""
    if run.model.vault.sequence and any(found and (found.has("D") or "_until" in found.columns) for found in changes):
        run.renumbered |= set(run.model.tables()) - run.stale
        run.stale |= run.renumbered
