"""The shape of starvault.yml, as users write it. The JSON Schema is generated from these classes."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

Names = str | list[str]
Scalar = str | int | float | bool
Count = Annotated[int, Meta(ge=0)]
Scd = Literal[0, 1, 2, 3, 6]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Described(Section, frozen=True, kw_only=True):
    description: str = ""


class Column(Described, frozen=True, kw_only=True):
    """A column of a source: its type, and how files spell it."""

    type: str = ""  # a database source may leave it to the database
    header: Names | None = None
    from_: str | None = field(default=None, name="from")
    at: str | Annotated[int, Meta(ge=1)] | None = None
    implied_decimals: Annotated[int, Meta(ge=0, le=38)] = 0
    format: str | None = None
    decimal: Literal[".", ","] | None = None
    years_from: int | None = None
    optional: bool = False
    default: Scalar | None = None


class Trailer(Section, frozen=True, kw_only=True):
    """A file's control row: how to tell it, and where it gives the row count and the sums."""

    when: str
    rows: str | None = None
    sums: dict[str, str] = {}


class Member(Described, frozen=True, kw_only=True):
    """A source within a union: when it counts, and how it gives the union's columns."""

    from_: str | None = field(default=None, name="from")
    until: str | None = None
    columns: dict[str, Scalar | None] = {}


class Source(Described, frozen=True, kw_only=True):
    """Files of one kind, a table of a database, or a union of other sources."""

    mode: Literal["snapshot", "changes", "append", "intervals"] | None = None  # a union or a `layout` implies it
    files: Names = []
    dumps: Names = []
    union: dict[str, Member | None] | list[str] = {}
    layout: Literal["debezium"] | None = None
    key: Names = []
    columns: dict[str, str | Column | None] | list[str] = {}
    effective_at: str | None = None
    business_dates: bool = False
    version: Names | None = None
    deleted_when: str | None = None
    unchanged: Names | None = None
    complete_for: Names = []
    valid_from: str | None = None
    valid_to: str | None = None
    inclusive: bool = False
    as_of: str | None = None
    as_of_format: str | None = None
    parts: Annotated[int, Meta(ge=1)] | None = None
    ready_when: str | None = None
    expect: Literal["daily", "weekdays", "weekly", "monthly"] | None = None
    identical_files: bool = False
    unterminated: bool = False
    max_rejects: Count = 0
    max_deletes: Annotated[float, Meta(ge=0, le=1)] = 0.2
    encoding: str = "utf-8"
    header: bool = True
    separator: str | None = None
    escape: str | None = None
    short_rows: bool = False
    record_length: Annotated[int, Meta(ge=1)] | None = None
    records: str | None = None
    reader: str | None = None
    sheet: str | int | None = None
    nulls: Names = []
    skip_when: str | None = None
    trailer: Trailer | None = None
    timezone: str = "UTC"
    decimal: Literal[".", ","] | None = None
    years_from: int | None = None
    connection: str | None = None
    table: str | None = None
    query: str | None = None
    orm: str | None = None
    exclude: Names = []
    tenant: str | None = None
    row_security: bool = False
    purged: bool | None = None
    renamed_from: str | None = None


class Lookup(Described, frozen=True, kw_only=True):
    """Another source, or for a rule another satellite, read over time."""

    source: str | None = None
    satellite: str | None = None
    by: Names = []
    to: Names = []
    where: str | None = None
    one: bool = False
    at: Literal["first", "latest"] | None = None
    backdate: bool | None = None


class Value(Described, frozen=True, kw_only=True):
    """A column computed by an expression or by a Python function."""

    from_: str | None = field(default=None, name="from")
    python: str | None = None
    type: str | None = None
    default: Scalar | None = None


class Attribute(Value, frozen=True, kw_only=True):
    """A dimension's column, and how it keeps history."""

    scd: Scd | None = None
    overwrite: Literal["all", "current"] = "all"
    dimension: str | None = None
    by: Names = []
    follow: Literal["latest", "versions"] = "latest"


Values = list[str] | dict[str, Scalar | Value | None]


class Index(Section, frozen=True, kw_only=True):
    columns: Names
    unique: bool = False


class Stored(Described, frozen=True, kw_only=True):
    cluster_by: Names = []
    indexes: list[Index] = []


class KeysFrom(Section, frozen=True, kw_only=True):
    """Where an earlier warehouse's surrogate keys stand."""

    source: str
    column: str


class Dimension(Stored, frozen=True, kw_only=True):
    """mart.dim_<name>, from a source or a hub."""

    source: str | None = None
    hub: str | None = None
    same_as: bool = False
    scd: Scd = 1
    backdate: bool = False
    where: str | None = None
    lookups: dict[str, Lookup] = {}
    attributes: list[str] | dict[str, Scalar | Attribute | None] | None = None
    keys_from: KeysFrom | None = None
    renamed_from: str | None = None


class Role(Described, frozen=True, kw_only=True):
    """A reference to a dimension."""

    dimension: str | None = None
    by: Names = []


class Fact(Stored, frozen=True, kw_only=True):
    """mart.fact_<name>, from a source or a link."""

    source: str | None = None
    link: str | None = None
    at: str | None = None
    grain: Literal[
        "latest", "every_change", "every_dump", "every_day", "every_week", "every_month", "every_quarter", "every_year"
    ] = "latest"
    milestones: dict[str, str | bool] = {}
    on_delete: Literal["remove", "keep"] = "remove"
    closed_before: str | None = None
    where: str | None = None
    lookups: dict[str, Lookup] = {}
    dimensions: dict[str, str | list[str] | Role | None] = {}
    measures: Values = []
    attributes: Values = []
    renamed_from: str | None = None


class Bridge(Stored, frozen=True, kw_only=True):
    """mart.bridge_<name>: a many-to-many relation over time."""

    source: str
    dimensions: dict[str, str | list[str] | Role]
    where: str | None = None
    backdate: bool = True
    weight: Scalar | None = None
    attributes: Values = []


class StoredQuery(Stored, frozen=True, kw_only=True):
    """mart.<name>: the stored rows of any query."""

    query: str
    key: Names
    per: Names = []


class Aggregate(Stored, frozen=True, kw_only=True):
    """mart.agg_<name>: stored totals (`by`, `measures`) or a stored join (`columns`)."""

    fact: str
    by: Names = []
    measures: dict[str, str] = {}
    columns: Names = []


class Hub(Described, frozen=True, kw_only=True):
    """vault.hub_<name>: business keys, and the source columns that hold them."""

    key: Names
    from_: dict[str, Names] = field(default={}, name="from")
    reused_after: str | None = None


class LinkRole(Section, frozen=True, kw_only=True):
    hub: str
    by: Names


class Link(Described, frozen=True, kw_only=True):
    """vault.link_<name>: a relation between hubs."""

    source: str
    hubs: dict[str, str | list[str] | LinkRole]
    columns: list[str] = []
    where: str | None = None


class Satellite(Described, frozen=True, kw_only=True):
    """vault.sat_<name>: the history of some columns of a hub or link."""

    source: str
    hub: str | None = None
    link: str | None = None
    by: Names = []
    child_key: Names = []
    columns: list[str] | None = None
    where: str | None = None


class Rule(Described, frozen=True, kw_only=True):
    """vault.rule_<name>: a satellite cleansed, enriched and tested."""

    satellite: str
    lookups: dict[str, Lookup] = {}
    columns: Values | None = None
    tests: dict[str, str] = {}
    virtual: bool = False


class SameAs(Described, frozen=True, kw_only=True):
    """vault.same_as_<hub>: members with an equal `match` share a master."""

    satellite: str
    match: str | Value | None = None
    python: str | None = None


class Pit(Described, frozen=True, kw_only=True):
    """vault.pit_<name>: which row of each of a hub's satellites holds when."""

    hub: str
    satellites: list[str]


HashRule = Literal["starvault", "automate_dv", "datavault4dbt"]


class Hash(Section, frozen=True, kw_only=True):
    """Whose rule gives the vault's hash keys and hashdiffs, and with which algorithm."""

    like: HashRule = "starvault"
    algorithm: Literal["md5", "sha1", "sha256"] = "md5"


class Vault(Section, frozen=True, kw_only=True):
    keys: Literal["hash", "sequence"] = "hash"
    hash: Hash | HashRule = "starvault"
    hubs: dict[str, Hub] = {}
    links: dict[str, Link] = {}
    satellites: dict[str, Satellite] = {}
    rules: dict[str, Rule] = {}
    same_as: dict[str, SameAs] = {}
    pits: dict[str, Pit] = {}


class Times(Described, frozen=True, kw_only=True):
    """mart.dim_time."""

    attributes: dict[str, Scalar | Value] = {}


class Dates(Times, frozen=True, kw_only=True):
    """mart.dim_date."""

    from_: str | None = field(default=None, name="from")
    to: str | None = None
    timezone: str | None = None
    fiscal_year_start: Annotated[int, Meta(ge=1, le=12)] | None = None
    holidays: str | None = None
    locale: str | None = None


class Remote(Section, frozen=True, kw_only=True):
    """A query on a source database."""

    connection: str
    query: str


class Check(Described, frozen=True, kw_only=True):
    """Two queries whose values must agree, within tolerances."""

    source: str | Remote
    target: str | Remote
    error: float | None = None
    warn: float | None = None


class Spark(Section, frozen=True, kw_only=True):
    master: str | None = None
    remote: str | None = None
    catalog: str | None = None
    conf: dict[str, Scalar] = {}


class Schemas(Section, frozen=True, kw_only=True):
    """Other names for the warehouse's schemas."""

    history: str | None = None
    vault: str | None = None
    mart: str | None = None
    audit: str | None = None


class Target(Section, frozen=True, kw_only=True):
    """A named warehouse with folders of its own, by default under a folder of its name."""

    warehouse: str | None = None
    landing: str | None = None
    archive: str | None = None
    connections: dict[str, str] = {}
    schemas: Schemas = Schemas()


class Hook(Section, frozen=True, kw_only=True):
    """Who hears of warnings and failures."""

    command: Names = []
    python: str | None = None


class Export(Section, frozen=True, kw_only=True):
    """The Iceberg copies that are brought up to date after every load."""

    format: Literal["iceberg"] = "iceberg"
    catalog: str
    tables: Names = []


class Settings(Described, frozen=True, kw_only=True):
    """A starvault model."""

    include: Names = []
    warehouse: str = "warehouse.duckdb"
    schemas: Schemas = Schemas()
    landing: str = "landing"
    archive: str = "archive"
    storage: dict[str, Any] = {}
    keep_landed: bool = False
    keep_reported: str | None = None
    export: Export | None = None
    targets: dict[str, str | Target] = {}
    lock_timeout: Annotated[float, Meta(ge=0)] = 60
    memory_limit: str | None = None
    hook: str | Hook | None = None
    readers: list[str] = []
    spark: Spark = Spark()
    connections: dict[str, str] = {}
    sources: dict[str, Source] = {}
    vault: Vault = Vault()
    dimensions: dict[str, Dimension] = {}
    dates: Dates | None = None
    times: Times | None = None
    facts: dict[str, Fact] = {}
    bridges: dict[str, Bridge] = {}
    tables: dict[str, StoredQuery] = {}
    aggregates: dict[str, Aggregate] = {}
    views: dict[str, str] = {}
    checks: dict[str, Check] = {}


def columns_by_name(source: Source) -> dict[str, Column | None]:
    """Its `columns`, however they are written. One that is only named is None."""
    given = dict.fromkeys(source.columns) if isinstance(source.columns, list) else source.columns
    return {name: Column(type=column) if isinstance(column, str) else column for name, column in given.items()}


def as_tuple(names: Names | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())
