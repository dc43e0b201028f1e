"""Asks a database, or an ORM class, what a source holds."""

from contextlib import closing
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from starvault.errors import ModelError
from starvault.model import YamlPath, settings
from starvault.model.functions import Modules
from starvault.sources.databases.database import Database, column_of_type, sa, stored_name
from starvault.sources.databases.dialects import connect
from starvault.sources.databases.schema import DatabaseColumn, ForeignKey, Reflected, looks_secret, subquery


class MissingTable(ModelError):
    """The database has no table of the name that a source gives."""


def catalog(url: str, schema: str | None = None) -> dict[str, Reflected]:
    """The tables of a schema, or of the default one, each with its `types`, `key`, `foreign_keys` and `left_out`.

    A foreign key names a table of another schema as `schema.name`.
    """
    with closing(connect("--database", url, Path())) as database, database.guarded():
        inspector = sa.inspect(database.connection)
        if schema and schema not in (known := inspector.get_schema_names()):
            raise ModelError(f"The database has no schema {schema}. It has {', '.join(sorted(known))}.")

        def referred(key: Any) -> str:
            owner = key["referred_schema"] or inspector.default_schema_name
            is_here = owner == (schema or inspector.default_schema_name)
            return str(key["referred_table"] if is_here else f"{owner}.{key['referred_table']}")

        tables = {}
        for name in sorted(inspector.get_table_names(schema)):
            references = tuple(
                ForeignKey(tuple(key["constrained_columns"]), referred(key), tuple(key["referred_columns"]))
                for key in inspector.get_foreign_keys(name, schema)
            )
            table = _table(database, inspector, f"{schema}.{name}" if schema else name)
            tables[name] = replace(table, foreign_keys=references)
        return tables


def reflect(database: Database, source: settings.Source, modules: Modules, place: YamlPath) -> tuple[Reflected, str]:
    """What the source holds, and its rows as a relation named q."""
    if source.query:
        relation = subquery(source.query, "q")
        with (place / "query").blamed():
            return Reflected(_named(database, database.describe(relation))), relation
    if source.orm:
        return _mapped(database, _mapper(source.orm, modules, place / "orm"))
    with database.guarded():
        inspector, table = sa.inspect(database.connection), source.table or ""
        try:
            return _table(database, inspector, table), _relation(database, table)
        except sa.exc.NoSuchTableError:
            known = [*inspector.get_table_names(), *inspector.get_view_names()]
            raise MissingTable(str((place / "table").unknown("table", table, known))) from None


def _relation(database: Database, table: str) -> str:
    return ".".join(database.quote(stored_name(database.dialect, part)) for part in table.rsplit(".", 1)) + " q"


def _table(database: Database, inspector: sa.Inspector, table: str) -> Reflected:
    schema, _, name = table.rpartition(".")
    declared = {column["name"]: column["type"] for column in inspector.get_columns(name, schema or None)}
    key = inspector.get_pk_constraint(name, schema or None)["constrained_columns"]
    columns = _typed(database, declared, _relation(database, table))
    is_table = bool(key) or name in inspector.get_table_names(schema or None)
    unique = _unique(inspector, name, schema or None) if is_table else ()
    return Reflected(columns, tuple(map("".join, key)), table, is_table=is_table, unique=unique)


def _unique(inspector: sa.Inspector, table: str, schema: str | None) -> tuple[tuple[str, ...], ...]:
    """The columns of each unique constraint or index. One on an expression, or on some rows only, does not count."""
    try:
        indexes = inspector.get_indexes(table, schema, include_auto_indexes=True)
    except NotImplementedError:
        return ()
    whole = (index for index in indexes if not any(key.endswith("_where") for key in index.get("dialect_options", {})))
    return tuple(tuple("".join(name or "") for name in index["column_names"]) for index in whole if index["unique"])


def _typed(database: Database, declared: dict[str, Any], relation: str) -> dict[str, DatabaseColumn]:
    columns = {name: column_of_type(kind, database.dialect) for name, kind in declared.items()}
    described = {} if all(columns.values()) else database.describe(relation)
    return _named(database, {name: column or described[name] for name, column in columns.items()})


def _named(database: Database, columns: dict[str, DatabaseColumn]) -> dict[str, DatabaseColumn]:
    """SQLAlchemy's names carry whether they need quotes, so note how each is stored before it becomes plain text."""
    named = {}
    for name, column in columns.items():
        stored = stored_name(database.dialect, name)
        named["".join(name)] = column if stored == name else replace(column, stored_name=stored)
    return named


def _mapper(reference: str, modules: Modules, place: YamlPath) -> Any:
    """`module:Class`, or `module:Class.relationship` for the class at the other end."""
    module, colon, path = reference.partition(":")
    name, *steps = path.split(".")
    mapper = sa.inspect(modules.find(f"{module}{colon}{name}", place), raiseerr=False)
    if not getattr(mapper, "is_mapper", False):
        raise place.error(f"`{reference}` is not a class that SQLAlchemy maps. Name one, or use `table`.")
    for step in steps:
        mapper = place.pick("relationship", step, dict(mapper.relationships)).mapper
    return mapper


def _mapped(database: Database, mapper: Any) -> tuple[Reflected, str]:
    """Columns go by the names of their attributes."""

    def names(owner: Any, columns: Any) -> tuple[str, ...]:
        return tuple(str(owner.get_property_by_column(column).key) for column in columns)

    with database.guarded():
        cells = [getattr(mapper.class_, attribute.key).label(attribute.key) for attribute in mapper.column_attrs]
        named = type(database.dialect)(paramstyle="named")  # type: ignore[call-arg]  # or each % is doubled
        relation = f"({sa.select(*cells).compile(dialect=named, compile_kwargs={'literal_binds': True})}) q"
        relationships = {}
        for link in filter(_is_plain, mapper.relationships):
            by = names(mapper, [own for own, _ in link.local_remote_pairs])
            to = names(link.mapper, [other for _, other in link.local_remote_pairs])
            relationships[link.key] = ForeignKey(by, _table_of(link.mapper), to, one=not link.uselist)
        columns = _typed(database, {str(cell.name): cell.type for cell in cells}, relation)
        for attribute in mapper.column_attrs:
            if looks_secret(getattr(attribute.columns[0], "name", None) or ""):
                columns[attribute.key] = replace(columns[attribute.key], is_secret=True)
        unique = tuple((own.key,) for own in mapper.column_attrs if getattr(own.columns[0], "unique", False))
        key = names(mapper, mapper.primary_key)
        return Reflected(columns, key, _table_of(mapper), (), relationships, is_table=True, unique=unique), relation


def _table_of(mapper: Any) -> str:
    """The name of a class's table. One that shares its parent's table has only some rows, and goes by its own name."""
    class_name = mapper.class_.__name__
    return str(class_name if mapper.single else getattr(mapper.local_table, "fullname", class_name))


def _is_plain(link: Any) -> bool:
    """Whether a relationship only matches columns, as a lookup does."""
    conditions = getattr(link.primaryjoin, "clauses", [link.primaryjoin])
    return (
        link.secondary is None
        and len(conditions) == len(link.local_remote_pairs)
        and getattr(link.primaryjoin, "operator", None) in (sa.sql.operators.eq, sa.sql.operators.and_)
        and all(part.operator is sa.sql.operators.eq for part in conditions)
        and all(isinstance(side, sa.Column) for part in conditions for side in (part.left, part.right))
    )
