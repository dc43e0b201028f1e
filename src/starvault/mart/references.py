"""References from one dimension to another: each names the latest real row of its member."""

import dataclasses

from starvault import sql
from starvault.mart.members import UNKNOWN
from starvault.model.design import Dimension, Role
from starvault.sql import quote
from starvault.timeline.run import Run, Scope
from starvault.timeline.scope import touched_keys
from starvault.timeline.sync import sync
from starvault.timeline.windows import Along


def update(run: Run) -> None:
    """Dimensions may refer to each other in a circle, so this comes after all their rows."""
    dimensions = run.model.mart.dimensions
    changed = {name: touched_keys(run, dimension.table, dimension.key) for name, dimension in dimensions.items()}
    for name, dimension in dimensions.items():
        for role in dimension.roles.values():
            target = dimensions[role.dimension]
            concerned = ["TRUE"] if dimension.table.label in run.stale else []
            if changed[name]:
                concerned.append(sql.among(dimension.key, "d", f"({sql.union(changed[name])})"))
            if changed[target.name]:
                renamed = sql.aliased(dict(zip(role.by, map(quote, target.key), strict=True)))
                concerned.append(
                    sql.among(role.by, "d", f"(SELECT {renamed} FROM ({sql.union(changed[target.name])}) c)")
                )
            if concerned:
                with run.step(dimension.table):
                    _point(run, dimension, role, target, concerned)


def _point(run: Run, dimension: Dimension, role: Role, target: Dimension, concerned: list[str]) -> None:
    columns = {name: dimension.table.columns[name] for name in (dimension.surrogate, *dimension.key, role.column)}
    stored = run.engine.work(
        "referring",
        " UNION ".join(
            f"SELECT {sql.names([*columns, *role.by])} FROM {dimension.table} d WHERE {where}" for where in concerned
        ),
    )
    renamed = sql.aliased(dict(zip(role.by, map(quote, target.key), strict=True)))
    latest = f"""(
        SELECT * FROM (
            SELECT t.*, {Along(role.by, "valid_from").following("valid_from")} AS _next
            FROM (SELECT {renamed}, {quote(target.surrogate)} AS _key, valid_from FROM {target.table} WHERE NOT is_inferred) t
            WHERE {sql.among(role.by, "t", stored.name)}) t
        WHERE _next IS NULL)"""
    cells = {name: quote(name, "s") for name in columns} | {role.column: f"coalesce(t._key, {UNKNOWN})"}
    wanted = f"(SELECT {sql.aliased(cells)} FROM {stored} s LEFT JOIN {latest} t ON {sql.equal(role.by, 's', 't')})"
    if changes := sync(run, dataclasses.replace(dimension.table, columns=columns), wanted, stored.name):
        run.touch(dimension.table, Scope(str(changes.rows), ""))
