"""What `readers` may read: starvault's own tables and views, and nothing else in their schema."""

from collections.abc import Collection, Sequence

from starvault import sql
from starvault.engines.postgres.names import stored
from starvault.engines.postgres.session import Session
from starvault.errors import EngineError
from starvault.model.table import Table


def grant_select(session: Session, tables: Sequence[Table], roles: Sequence[str], revoked: Sequence[str]) -> None:
    """Only what is missing is granted, so that every run can afford the call."""
    if not (tables and (roles or revoked)):
        return
    known = _known_roles(session)
    if missing := [role for role in roles if role not in known]:
        raise EngineError(f"PostgreSQL has no role {missing[0]}. Create it, or take it out of `readers`.")
    schema, own = tables[0].schema, {stored(table.name) for table in tables}
    for role in roles:
        _grant_usage(session, schema, role)
        if closed := own - _readable(session, schema, role).keys():
            session.run(f"GRANT SELECT ON {_listed(schema, closed)} TO {sql.quote(role)}")
    for role in known.intersection(revoked).difference(roles):
        readable = _readable(session, schema, role).keys()
        _revoke_select(session, schema, own & readable, role)
        if readable <= own:  # or else the role needs the schema for someone else's tables
            session.run(f"REVOKE USAGE ON SCHEMA {schema} FROM {sql.quote(role)}")


def revoke_schema(session: Session, schema: str, roles: Sequence[str], kept: Sequence[Table]) -> list[str]:
    """What this session's role cannot have granted stays."""
    own, closed = {stored(table.name) for table in kept}, set()
    for role in _known_roles(session).intersection(roles):
        session.run(f"ALTER DEFAULT PRIVILEGES IN SCHEMA {schema} REVOKE SELECT ON TABLES FROM {sql.quote(role)}")
        others = {name for name, is_our_grant in _readable(session, schema, role).items() if is_our_grant} - own
        _revoke_select(session, schema, others, role)
        closed |= others
    return [f"{schema}.{name}" for name in sorted(closed)]


def _known_roles(session: Session) -> set[str]:
    return {name for (name,) in session.rows("SELECT rolname FROM pg_roles")}


def _readable(session: Session, schema: str, role: str) -> dict[str, bool]:
    """The tables and views that a role was granted, and whether this session's role can have made the grant."""
    return dict(
        session.rows(f"""
            SELECT c.relname, bool_or(pg_has_role(acl.grantor, 'USAGE') AND acl.grantee <> c.relowner)
            FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            CROSS JOIN aclexplode(coalesce(c.relacl, acldefault('r', c.relowner))) acl
            JOIN pg_roles r ON r.oid = acl.grantee
            WHERE n.nspname = {sql.string(schema)} AND r.rolname = {sql.string(role)}
            AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND acl.privilege_type = 'SELECT'
            GROUP BY c.relname""")
    )


def _grant_usage(session: Session, schema: str, role: str) -> None:
    """Without the right to grant it, PostgreSQL only warns."""
    lacks_usage = f"SELECT 1 WHERE NOT has_schema_privilege({sql.string(role)}, {sql.string(schema)}, 'USAGE')"
    if session.rows(lacks_usage):
        session.run(statement := f"GRANT USAGE ON SCHEMA {schema} TO {sql.quote(role)}")
        if session.rows(lacks_usage):
            raise EngineError(f"{role} is in `readers`, but may not use the schema. Have its owner run: {statement}")


def _revoke_select(session: Session, schema: str, names: Collection[str], role: str) -> None:
    if names:
        session.run(f"REVOKE SELECT ON {_listed(schema, names)} FROM {sql.quote(role)}")


def _listed(schema: str, names: Collection[str]) -> str:
    return sql.names(sorted(names), schema)
