"""Describes the mart's tables."""

from collections.abc import Iterator, Mapping

from starvault.docs import entries, vault_entries, views
from starvault.docs.entries import COPIED, Entry, Input, Rule, copies, derived, fixed, notes_of, tables_of
from starvault.model import Model, settings
from starvault.model.design import Aggregate, Bridge, Calendar, Derivation, Dimension, Expression, Fact, Role

STANDARD = vault_entries.STANDARD | fixed(
    is_inferred="True if the row stands in for one that a fact needs",
    as_of="When the state began, or the dump's as-of",
    read_at="The last instant that the dump speaks of, at which dimensions and lookups are read",
    weight="A share; they sum to 1 for each row of the first dimension",
)
CALENDAR = fixed(
    date_key="yyyymmdd",
    time_key="hhmmss",
    time="hh:mm:ss",
    weekday="Monday is 1",
    iso_year="The year of the ISO 8601 week",
    iso_week="The ISO 8601 week",
)
SCD = {0: "the first value", 1: "the latest value", 2: "a new row for each change"}
SCD |= {3: SCD[1], 6: SCD[2]}
GRAIN = {"every_change": "One row for each state of a key.", "every_dump": "One row for each key in each dump."}


def mart_entries(model: Model) -> Iterator[Entry]:
    mart, asked = model.mart, model.settings
    yield from (_dimension(one, asked.dimensions[name]) for name, one in mart.dimensions.items())
    yield from map(_calendar, mart.calendars.values())
    yield from map(_fact, mart.facts.values())
    yield from map(_bridge, mart.bridges.values())
    yield from map(_aggregate, mart.aggregates.values())
    tables = model.tables()
    found = views.view_tables(asked.views, tables.values())
    for view in found.values():
        query = asked.views[view.name]
        rules, reads = dict.fromkeys(view.columns, Rule("From the view's query")), views.named_in(query, tables | found)
        yield Entry(view, "view", "The rows of a query.", "", rules, notes=[query.strip()], also_reads=reads)


def _joins(roles: Mapping[str, Role]) -> dict[str, str]:
    return {role.column: f"mart.dim_{role.dimension}" for role in roles.values()}


def _references(roles: Mapping[str, Role], rows: Derivation, which: str) -> dict[str, Rule]:
    rules = {}
    for role in roles.values():
        parts = [rows.values[column] for column in role.by]
        text = f"Key of dim_{role.dimension} for {entries.spelled(parts)}, {which}; -1 if NULL"
        inputs = entries.parts_of(parts, rows.origin.table, rows.lookups)
        rules[role.column] = Rule(text, inputs, parts[0].description)
    return rules


def _dimension(dimension: Dimension, asked: settings.Dimension) -> Entry:
    rows = dimension.rows
    rules = derived(rows) | _references(dimension.roles, rows, "its latest row")
    scd = dimension.scd | {role.column: dimension.scd[role.by[0]] for role in dimension.roles.values()}
    for column, kind in list(scd.items()):
        rule = rules[column]
        kept = "the last value while the row was open" if column in dimension.while_open else SCD[kind]
        rules[column] = rule._replace(text=kept.capitalize() if rule.text == COPIED else f"{rule.text}; {kept}")
        if kind in (3, 6):
            name, text = ("previous", "Before the last change of") if kind == 3 else ("current", "The latest value of")
            rules[f"{name}_{column}"], scd[f"{name}_{column}"] = Rule(f"{text} {column}", rule.inputs), kind
    rules |= {key: Rule("Business key", (Input(rows.origin.table.label, key),)) for key in dimension.key}
    rules[dimension.surrogate] = Rule("Surrogate key; -1 is the unknown member")
    calendars = {name: one for name, one in rows.values.items() if one.form.endswith("_key")}
    notes = notes_of(rows, asked.where or "")
    notes += ["Holds masters only; facts of duplicates go to their master."] if asked.same_as else []
    notes += ["A member's first row starts at 1900-01-01."] if dimension.backdate else []
    return Entry(
        dimension.table,
        "dimension",
        "One row for each version of a member." if dimension.versioned else "One row for each member.",
        dimension.description,
        STANDARD | rules,
        dimension.key,
        scd=scd,
        joins=_joins(dimension.roles) | {name: f"mart.dim_{one.form[:4]}" for name, one in calendars.items()},
        notes=notes,
        also_reads=tables_of(rows),
    )


def _calendar(calendar: Calendar) -> Entry:
    rules = dict.fromkeys(calendar.table.columns, Rule("Generated")) | CALENDAR
    rules |= {name: rule._replace(inputs=()) for name, rule in derived(calendar.rows).items()}
    grain = f"One row for each {'day' if calendar.name == 'date' else 'second of the day'}."
    return Entry(calendar.table, "calendar", grain, calendar.description, rules, (calendar.name,))


def _fact(fact: Fact) -> Entry:
    source, rows = fact.source, fact.rows
    rules = copies(source.table, [*source.key, *([fact.at] if fact.at else [])])
    rules |= copies(fact.link.table, [fact.link.hk]) if fact.link else {}
    at = fact.at or ("read_at" if fact.grain == "every_dump" else "the as-of")
    rules |= derived(rows) | _references(fact.roles, rows, f"the row valid at {at}")
    latest = "One row for each event." if source.mode == "append" else "One row for each key, in its latest state."
    return Entry(
        fact.table,
        "fact",
        GRAIN.get(fact.grain, latest),
        fact.description,
        STANDARD | rules,
        source.key,
        joins=_joins(fact.roles | fact.calendar_roles),
        notes=notes_of(rows),
        also_reads=tables_of(rows),
        measures=fact.measures,
    )


def _bridge(bridge: Bridge) -> Entry:
    rules = STANDARD | _references(bridge.roles, bridge.rows, "the row valid in the interval")
    grain, joins = "One row for each interval of a relation.", _joins(bridge.roles)
    notes = notes_of(bridge.rows)
    notes += ["Each member's earliest rows start at 1900-01-01."] if bridge.backdate else []
    return Entry(
        bridge.table, "bridge", grain, bridge.description, rules, joins=joins, notes=notes, measures=("weight",)
    )


def _aggregate(aggregate: Aggregate) -> Entry:
    fact = aggregate.fact
    tables = {name: f"mart.dim_{role.dimension}" for name, role in (fact.roles | fact.calendar_roles).items()}

    def rule(text: str, expression: Expression) -> Rule:
        places = (name.rpartition(".") for name in expression.columns if not name.startswith("_"))
        return Rule(text, tuple(Input(tables.get(role, fact.table.label), column) for role, _, column in places))

    verb = "Grouped by" if aggregate.measures else "Joined:"
    rules = {name: rule(f"{verb} {column.written}", column) for name, column in aggregate.columns.items()}
    rules |= {name: rule(measure.written, measure) for name, measure in aggregate.measures.items()}
    groups = ", ".join(aggregate.columns) if aggregate.measures else f"row of {fact.table.name}"
    grain = f"One row for each {groups}." if groups else "One row."
    return Entry(aggregate.table, "aggregate", grain, aggregate.description, rules, also_reads=[fact.table.label])
