"""What refuses an extraction."""

from starvault import sql
from starvault.engines.workbench import Workbench
from starvault.errors import RefusedFile
from starvault.intake.databases.selection import Selection
from starvault.model.design import Source


def refuse_ties(bench: Workbench, selection: Selection, rows: str) -> None:
    """A table has no order of rows, so nothing else could tell which state of a key is the later."""
    source = selection.source
    if source.mode != "changes" or selection.is_unique:
        return
    order = filter(None, (*source.version, source.settings.effective_at))
    named = sql.all_of(f"{sql.quote(name)} <> ''" for name in source.key)
    for key in bench.rows(f"""
        SELECT {sql.names(source.key)} FROM {rows} WHERE {named}
        GROUP BY {sql.names([*source.key, *order])} HAVING count(DISTINCT _row_hash) > 1 LIMIT 1"""):
        raise RefusedFile(
            source.name,
            f"the key {described(source, key)} has rows that differ, and nothing orders them."
            " Widen the `key`, or name a `version` that tells them apart.",
        )


def refuse_other_spellings(bench: Workbench, selection: Selection, rows: str) -> None:
    """A database may match a tenant in any letter case. History would not, and would miss its deletions."""
    source, column = selection.source, selection.source.settings.tenant or ""
    if selection.tenant is not None and source.stored[column] == "text":
        other = f"SELECT {sql.quote(column)} FROM {rows} WHERE {sql.quote(column)} <> {sql.string(selection.tenant)}"
        for (spelling,) in bench.rows(f"{other} LIMIT 1"):
            raise RefusedFile(source.name, f"the database spells the tenant `{spelling}`. Give --tenant exactly so.")


def refuse_shared_keys(selection: Selection) -> None:
    if selection.shares_keys_among_tenants():
        source = selection.source
        raise RefusedFile(source.name, f"two tenants have rows with one key. Add `{source.settings.tenant}` to `key`.")


def described(source: Source, key: tuple[object, ...]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in zip(source.key, key, strict=True))
