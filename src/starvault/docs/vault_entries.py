"""Describes the vault's tables."""

from collections.abc import Iterator

from starvault.docs import entries
from starvault.docs.entries import Entry, Input, Rule, copies, derived, fixed, notes_of, parts_of, spelled, tables_of
from starvault.model import design
from starvault.model.design import Hub, Link, Reference, SameAs, Satellite, Vault
from starvault.model.table import Table

STANDARD = fixed(
    first_seen_at="When a source first named it",
    record_source="The source that delivered it",
    is_placeholder="True until a source whose own key it is has delivered it",
    valid_from="When the row began",
    valid_to="When it ended; 9999-12-31 while it is open",
    is_current="True while the row is open",
    is_deleted="True if a deletion ended the row",
    hashdiff="MD5 of the row's columns",
    delivery_id="The delivery, in audit.deliveries",
    source_row="The row within the delivery",
    loaded_at="When it was written",
    inserted_run_id="The run that wrote it",
    updated_run_id="The run that last changed it",
)


def vault_entries(vault: Vault) -> Iterator[Entry]:
    keyed = "Sequence number for" if vault.sequence else "MD5 of"
    yield from (_hub(hub, keyed) for hub in vault.hubs.values())
    for link in vault.links.values():
        yield _link(link, keyed)
        if link.effectivity:
            grain, rules = "One row for each interval in which a source held the link.", copies(link.table, [link.hk])
            yield Entry(link.effectivity, "effectivity", grain, "", STANDARD | rules, joins={link.hk: link.table.label})
    yield from (_satellite(satellite, keyed) for satellite in vault.satellites.values())
    yield from map(_rule, vault.rules.values())
    yield from map(_same_as, vault.same_as.values())


def _hub(hub: Hub, keyed: str) -> Entry:
    rules = {}
    for place, column in enumerate(hub.key):
        inputs = tuple(one for feed in hub.feeds for one in parts_of([feed.by[place]], feed.source.table, {}))
        computed = [part for feed in hub.feeds if (part := feed.by[place]).expression and not part.expression.column]
        rules[column] = Rule(f"Business key, as text{f': {spelled(computed)}' if computed else ''}", inputs)
    rules[hub.hk] = Rule(f"{keyed} {', '.join(hub.key)}", tuple(one for rule in rules.values() for one in rule.inputs))
    notes = [f"A key that returns after {hub.reused_after} is a new member."] if hub.reused_after else []
    return Entry(
        hub.table, "hub", "One row for each business key.", hub.description, STANDARD | rules, hub.key, notes=notes
    )


def _hash_key(reference: Reference, source: Table, keyed: str) -> Rule:
    return Rule(f"{keyed} {spelled(reference.by)}", parts_of(reference.by, source, {}))


def _link_key(link: Link, keyed: str) -> Rule:
    parts, source = [part for role in link.roles.values() for part in role.by], link.source.table
    inputs = (*parts_of(parts, source, {}), *(Input(source.label, column) for column in link.event_key))
    return Rule(f"{keyed} {', '.join([spelled(parts), *link.event_key])}", inputs)


def _link(link: Link, keyed: str) -> Entry:
    rules = {f"{role}_hk": _hash_key(to, link.source.table, keyed) for role, to in link.roles.items()}
    rules |= {link.hk: _link_key(link, keyed)} | copies(link.source.table, (*link.event_key, *link.columns))
    grain = "One row for each event." if link.event_key else "One row for each combination of keys."
    joins = {f"{role}_hk": to.hub.table.label for role, to in link.roles.items()}
    notes = entries.filter_of(link.where.written if link.where else None)
    return Entry(link.table, "link", grain, link.description, STANDARD | rules, joins=joins, notes=notes)


def _parent(satellite: Satellite) -> str:
    parent = satellite.parent
    return (parent if isinstance(parent, Link) else parent.hub).table.label


def _satellite(satellite: Satellite, keyed: str) -> Entry:
    parent, rows = satellite.parent, satellite.rows
    key = _link_key(parent, keyed) if isinstance(parent, Link) else _hash_key(parent, satellite.source.table, keyed)
    return Entry(
        satellite.table,
        "satellite",
        "One row for each version.",
        satellite.description,
        STANDARD | derived(rows) | {satellite.hk: key},
        satellite.origin.key,
        scd={column: 2 for column in rows.values if column not in satellite.origin.key},
        joins={satellite.hk: _parent(satellite)},
        notes=notes_of(rows),
    )


def _rule(rule: design.Rule) -> Entry:
    tests = "; ".join(f"bit {bit}, {name}: {test.written}" for bit, (name, test) in enumerate(rule.tests.items()))
    bitmap = fixed(error_bitmap=f"A bit for each failed test: {tests}" if tests else "0: the rule has no tests")
    return Entry(
        rule.table,
        "virtual rule" if rule.virtual else "rule",
        "One row for each version.",
        rule.description,
        STANDARD | copies(rule.satellite.table, rule.origin.key) | derived(rule.rows) | bitmap,
        rule.origin.key,
        scd=dict.fromkeys(rule.rows.values, 2),
        joins={rule.satellite.hk: _parent(rule.satellite)},
        notes=notes_of(rule.rows),
        also_reads=tables_of(rule.rows),
    )


def _same_as(same_as: SameAs) -> Entry:
    hub, match = same_as.hub, derived(same_as.rows)["_match"]
    by = spelled([same_as.rows.values["_match"]]) or match.text
    master = Rule(f"The member first seen among those with an equal {by}", match.inputs)
    return Entry(
        same_as.table,
        "same-as link",
        "One row for each member.",
        same_as.description,
        copies(hub.table, [hub.hk]) | {"master_hk": master},
        joins=dict.fromkeys([hub.hk, "master_hk"], hub.table.label),
        also_reads=tables_of(same_as.rows),
    )
