"""What refuses an extraction."""

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile
from starvault.model.derivation import Source
from starvault.model.table import Columns
from starvault.runner.values import version_order
from starvault.sources.databases import parcel
from starvault.sources.databases.parcel import kept
from starvault.sources.databases.selection import Selection


def check_keys(local: LocalDuckDB, selection: Selection, rows: str) -> bool:
    """Refuse rows that history could not tell apart. Gives whether they are a log: a key has rows that differ."""
    source = selection.source
    if not source.key or (selection.has_exact_key and not _repeats_a_key(local, rows)):
        return False
    others = (*source.version, source.settings.effective_at, source.settings.tenant)
    twins = _twins(local, selection, rows, () if selection.is_unique else tuple(filter(None, others)))
    _refuse_merged_keys(local, source, twins)
    if source.mode == "append":
        return False
    if (tenant := source.settings.tenant) and not selection.is_unique:
        _refuse_shared_keys(local, source, twins, tenant)
    order = [*version_order(source), *map(sql.quote, filter(None, [source.settings.effective_at]))]
    _refuse_ties(local, source, twins, order if source.mode == "changes" and not selection.is_unique else [])
    return bool(_first_key(local, source, twins, "count(DISTINCT _row_hash) > 1"))


def check_all_keys(local: LocalDuckDB, whole: Selection) -> None:
    """The same for the keys of the whole table, where a row that was read may collide with one that was not."""
    source, tenant = whole.source, whole.source.settings.tenant
    others = (tenant,) if tenant else ()
    twins = _twins(local, whole, whole.read(local, only=dict.fromkeys((*source.key, *others))), others)
    _refuse_merged_keys(local, source, twins)
    if tenant:
        _refuse_shared_keys(local, source, twins, tenant)


def _repeats_a_key(local: LocalDuckDB, rows: str) -> bool:
    """A primary key is no proof against it: an ORM class may claim one, and PostgreSQL's spares inheriting tables."""
    return bool(local.rows(f"SELECT 1 FROM {rows} GROUP BY _key_hash HAVING count(*) > 1 LIMIT 1"))


def _twins(local: LocalDuckDB, selection: Selection, rows: str, others: Columns) -> str:
    """The rows whose typed key stands more than once, with `_spelling`: the key as the database spells it."""
    key = selection.source.key
    columns = tuple(dict.fromkeys((*key, *others)))
    raw = kept(local, f"SELECT {sql.names(columns)}, _row_hash, row_number() OVER () AS _row FROM {rows}")
    typed = parcel.typed(local, raw, parcel.reading_of(selection.reading), columns)
    repeated = f"(SELECT {sql.names(key)} FROM {typed} GROUP BY ALL HAVING count(*) > 1)"
    return kept(
        local,
        f"""SELECT {sql.names(columns, "t")}, r._row_hash, [{sql.names(key, "r")}] AS _spelling
            FROM {typed} t SEMI JOIN {repeated} k ON {sql.equal(key, "t", "k")} JOIN {raw} r ON r._row = t._row""",
    )


def _first_key(local: LocalDuckDB, source: Source, twins: str, having: str, *within: str) -> tuple[object, ...]:
    key = sql.names(source.key)
    keys = local.rows(
        f"SELECT {key} FROM {twins} GROUP BY {sql.listed(key, within)} HAVING {having} ORDER BY ALL LIMIT 1"
    )
    return keys[0] if keys else ()


def _refuse_merged_keys(local: LocalDuckDB, source: Source, twins: str) -> None:
    for spellings in local.rows(f"""
        SELECT min(_spelling), max(_spelling) FROM {twins}
        GROUP BY {sql.names(source.key)} HAVING count(DISTINCT _spelling) > 1 ORDER BY ALL LIMIT 1"""):
        first, second = (described(source, tuple(f"`{part or ''}`" for part in key)) for key in spellings)
        raise RefusedFile(
            source.name,
            f"the keys {first} and {second} are equal once they are trimmed and typed."
            " Correct one of them, give the `key` a type that tells them apart, or leave one out with `query`.",
        )


def _refuse_shared_keys(local: LocalDuckDB, source: Source, twins: str, tenant: str) -> None:
    if key := _first_key(local, source, twins, f"count(DISTINCT {sql.quote(tenant)}) > 1"):
        raise RefusedFile(
            source.name, f"two tenants have rows with the key {described(source, key)}. Add `{tenant}` to `key`."
        )


def _refuse_ties(local: LocalDuckDB, source: Source, twins: str, order: list[str]) -> None:
    """A table has no order of rows, so nothing else could tell which state of a key is the later."""
    if key := _first_key(local, source, twins, "count(DISTINCT _row_hash) > 1", *order):
        raise RefusedFile(
            source.name,
            f"the key {described(source, key)} has rows that differ, and nothing orders them."
            " Widen the `key`, or use `mode: changes` with a `version` that tells them apart.",
        )


def refuse_other_spellings(local: LocalDuckDB, selection: Selection, rows: str) -> None:
    """A database may match a tenant in any letter case. History would not, and would miss its deletions."""
    source, column = selection.source, selection.source.settings.tenant or ""
    if selection.tenant is not None and source.stored[column] == "text":
        other = f"SELECT {sql.quote(column)} FROM {rows} WHERE {sql.quote(column)} <> {sql.string(selection.tenant)}"
        for (spelling,) in local.rows(f"{other} LIMIT 1"):
            raise RefusedFile(source.name, f"the database spells the tenant `{spelling}`. Give --tenant exactly so.")


def described(source: Source, key: tuple[object, ...]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in zip(source.key, key, strict=True))
