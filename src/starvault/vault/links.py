"""Links, and the intervals in which each was held."""

from functools import partial

from starvault import sql
from starvault.model.design import Expression, Link, Source
from starvault.sql import MAX, quote
from starvault.timeline import sync, values
from starvault.timeline.lookups import Rows
from starvault.timeline.run import Run, Scope
from starvault.timeline.scope import own_scopes
from starvault.timeline.sync import Changes
from starvault.timeline.windows import covered
from starvault.vault import mentions
from starvault.vault.keys import hash_column, with_link_hash, with_link_key, with_role_keys
from starvault.vault.mentions import Mentions


def rows_of(run: Run, source: Source, journal: str, holds: str, where: Expression | None) -> Rows:
    select = f"(SELECT * FROM {journal} j WHERE {holds} AND {values.expression(run.engine, where)})"
    return Rows(select, tuple(source.origin.columns))


def update(run: Run, link: Link) -> Changes | None:
    if not own_scopes(run, link.source.origin, link.table):
        return None
    with run.step(link.table):
        return mentions.update(run, link, [Mentions(link.source, partial(_mentions, run, link))])


def _mentions(run: Run, link: Link, journal: str) -> str:
    engine, hashed = run.engine, hash_column(run, link)
    keyed = with_role_keys(run, rows_of(run, link.source, journal, "_op <> 'D'", link.where), link)
    cells = {name: quote(name) for name in (hashed, *link.event_key, *link.columns)}
    cells |= {f"{role}_hk": quote(f"_{role}_hk") for role in link.roles}
    cells |= {"first_seen_at": "_valid_from", "record_source": engine.cast(engine.literal(link.source.name), "text")}
    return f"(SELECT {sql.aliased(cells)} FROM {with_link_hash(run, keyed, link, hashed).relation} r)"


def update_effectivity(run: Run, link: Link) -> None:
    table, source, key = link.effectivity, link.source, (link.hk,)
    if not table:
        return

    def holding(journal: str) -> str:
        rows = with_link_key(run, rows_of(run, source, journal, source.origin.holds, link.where), link)
        return f"(SELECT {quote(link.hk)}, _valid_from, _valid_to FROM {rows.relation} r)"

    named = {part.expression.column for role in link.roles.values() for part in role.by if part.expression}
    exclusive = set(source.key) <= named  # no two keys of the source can hold the same link
    for scope in own_scopes(run, source.origin, table):
        with run.step(table):
            held, links = holding(scope.rows), Scope(None, new=scope.new)
            if scope.keys:
                held = run.engine.work("held", f"SELECT * FROM {held} h").name
                links, hk = Scope(held), quote(link.hk)
                if not scope.extended:
                    both = f"SELECT {hk} FROM {held} h UNION SELECT {hk} FROM {holding(str(scope.before))} h"
                    links = Scope(run.engine.work("links", both).name)
                held = held if exclusive else links.within(holding(str(source.table)), key)
            wanted = f"""(
                SELECT {quote(link.hk)}, _valid_from AS valid_from, _valid_to AS valid_to,
                       _valid_to = {MAX} AS is_current
                FROM {covered(held, key, single=scope.single and exclusive)} c)"""
            sync.sync(run, table, wanted, links.stored(table, key))
