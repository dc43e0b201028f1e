"""`layout: debezium`: the mode and the control columns that Debezium's envelope implies."""

from msgspec.structs import replace

from starvault.model import settings
from starvault.model.document import YamlPath

OP, TABLE, TIME = "_debezium_op", "_debezium_table", "_debezium_time"
# An event's place in its database's log, as numbers of falling weight. A snapshot's read has -1 as the last.
POSITION = tuple(f"_debezium_position_{number}" for number in range(1, 6))
COLUMNS = {
    OP: settings.Column(type="text"),
    TABLE: settings.Column(type="text"),
    TIME: settings.Column(type="timestamp", format="epoch_ms"),
    **dict.fromkeys(POSITION, settings.Column(type="integer")),
}
BASE64 = "base64"  # the `format` of a number that comes as Debezium's bytes, with the scale of its declared type

_IMPLIED = ("effective_at", "business_dates", "version", "deleted_when")
_OF_OTHER_FILES = ("records", "reader", "record_length", "trailer")
_OF_DUMPS = ("header", "separator", "escape", "short_rows", "sheet")


def expanded(given: settings.Source, place: YamlPath) -> settings.Source:
    """The settings as those of an ordinary `changes` source."""
    if given.connection or not given.files:
        raise (place / "layout").error("it says how files are laid out, so the source needs `files`.")
    if given.mode not in (None, "changes"):
        raise (place / "mode").error("`layout: debezium` implies `mode: changes`. Remove this.")
    unset = settings.Source()
    for setting in (*_IMPLIED, *_OF_OTHER_FILES, *(() if given.dumps else _OF_DUMPS)):
        if getattr(given, setting) != getattr(unset, setting):
            raise (place / setting).error("`layout: debezium` settles this. Remove it.")
    if "" in settings.as_tuple(given.unchanged):
        raise (place / "unchanged").error(
            "Debezium sends whole rows, so an empty value is NULL. Remove the empty text."
        )
    columns = settings.columns_by_name(given)
    if not columns:
        raise place.error("`columns` is missing. List the table's columns with their types.")
    for name, column in columns.items():
        if column and column.at:
            raise (place / "columns" / name / "at").error("it applies to fixed width. Name a field with `header`.")
    return replace(
        given,
        mode="changes",
        columns={**columns, **COLUMNS},
        effective_at=TIME,
        version=list(POSITION),
        deleted_when=f"{OP} = 'd'",
    )


def chooses_tables(skip_when: str | None) -> bool:
    """Whether the model says which tables' events count. If not, all must be of one table."""
    return TABLE in (skip_when or "").lower()


def several_tables(first: str, second: str) -> str:
    """The problem and its remedy."""
    return (
        f"events of two tables would be mixed, {first} and {second}. Narrow the source's `files`, or name its tables:"
        f" `skip_when: {TABLE} NOT IN ('{first}')`."
    )
