"""References from one dimension to another: each names the latest real row of its member."""

import dataclasses

from starvault import sql
from starvault.mart.members import UNKNOWN, as_named_by, changed_members
from starvault.model.design import Dimension, Role
from starvault.sql import quote
from starvault.timeline.run import Run, Scope
from starvault.timeline.scope import touched_keys
from starvault.timeline.sync import sync
from starvault.timeline.windows import KeyWindow, last_of


def update(run: Run) -> None:
    """Dimensions may refer to each other in a circle, so this comes after all their rows."""
    dimensions, work = run.model.mart.dimensions, []
    for dimension in dimensions.values():
        for role in dimension.roles.values():
            own = touched_keys(run, dimension.table, dimension.key)
            concerned = [sql.among(dimension.key, "d", f"({keys})") for keys in own]
            concerned += [sql.among(role.by, "d", keys) for keys in changed_members(run, role)]
            work.append((dimension, role, ["TRUE"] if dimension.table.label in run.stale else concerned))
    for dimension, role, concerned in work:
        if concerned:
            with run.step(dimension.table):
                _point(run, dimension, role, dimensions[role.dimension], concerned)


def _point(run: Run, dimension: Dimension, role: Role, target: Dimension, concerned: list[str]) -> None:
    columns = {name: dimension.table.columns[name] for name in (dimension.surrogate, *dimension.key, role.column)}
    stored = run.engine.work(
        "referring",
        " UNION ".join(
            f"SELECT {sql.names([*columns, *role.by])} FROM {dimension.table} d WHERE {where}" for where in concerned
        ),
    )
    members = f"""(
        SELECT {as_named_by(role, target)}, {quote(target.surrogate)} AS _key, valid_from
        FROM {target.table} WHERE NOT is_inferred)"""
    latest = last_of(Scope(stored.name).within(members, role.by), KeyWindow(role.by, "valid_from"))
    cells = {name: quote(name, "s") for name in columns} | {role.column: f"coalesce(t._key, {UNKNOWN})"}
    wanted = f"(SELECT {sql.aliased(cells)} FROM {stored} s LEFT JOIN {latest} t ON {sql.equal(role.by, 's', 't')})"
    if changes := sync(run, dataclasses.replace(dimension.table, columns=columns), wanted, stored.name):
        run.touch(dimension.table, Scope(str(changes.rows)))
