"""MariaDB and MySQL."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from starvault import sql
from starvault.errors import SourceError
from starvault.model.reflected import Column
from starvault.sources.databases import kinds
from starvault.sources.databases.database import Database

# By the protocol's type codes.
BIGINT, DECIMALS, TEXT_OR_BINARY = 8, (0, 246), (15, *range(249, 255))
COLUMNS = dict.fromkeys((1, 2, 3, 8, 9), Column("integer")) | {4: Column("float", is_single=True), 5: Column("float")}
COLUMNS |= dict.fromkeys((13, 16), Column("integer", needs_cast=True))
COLUMNS |= {7: Column("timestamp", is_instant=True), 10: Column("date"), 12: Column("timestamp")}
COLUMNS |= dict.fromkeys((242, 255), kinds.BINARY)  # vectors and spatial values

# Whatever the server's defaults are, they must not drop, cut short or respell what is read.
SESSION = """
    SET time_zone = '+00:00',
        sql_select_limit = 18446744073709551615,
        sql_auto_is_null = 0,
        sql_mode = REPLACE(@@sql_mode, 'PAD_CHAR_TO_FULL_LENGTH', ''),
        group_concat_max_len = 1073741824,
        div_precision_increment = CAST(GREATEST(@@div_precision_increment, 4) AS UNSIGNED),
        max_error_count = 65535
        /*M!100304 , system_versioning_asof = DEFAULT */"""
# The server only warns of a result that a limit cut short: GROUP_CONCAT, max_allowed_packet, recursion.
INCOMPLETE = (1260, 1301, 1931)
LONG_CELL = 200  # bytes


class MySQL(Database):
    def _create_engine(self, url: sa.URL, folder: Path) -> sa.Engine:
        return super()._create_engine(url.update_query_dict({"charset": "utf8mb4"}), folder)

    def _begin(self) -> None:
        """The first row that is read takes the snapshot, so `include` comes before it."""
        self.rows(SESSION)
        self.rows("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        self.rows("START TRANSACTION")

    def include(self, relation: str) -> None:
        self._description(relation)  # takes a metadata lock, which keeps a table from being swapped for another

    @contextmanager
    def reading(self, *, row_security: bool) -> Iterator[None]:
        yield
        for _, code, message in self.rows("SHOW WARNINGS", limit=65535):
            if code in INCOMPLETE:
                raise SourceError(
                    f"The connection `{self.name}` gave an incomplete result: {message.rstrip('.')}."
                    " Raise that limit on the server."
                )

    def describe(self, relation: str) -> dict[str, Column]:
        """The description hides whether a string is binary and whether a BIGINT is unsigned, so both are probed."""
        columns, strings, bigints = {}, [], []
        for name, code, _, _, _, scale, *_ in self._description(relation):
            columns[name] = Column(kinds.decimal(38, scale)) if code in DECIMALS else COLUMNS.get(code, Column("text"))
            strings += [name] if code in TEXT_OR_BINARY else []
            bigints += [name] if code == BIGINT else []
        if strings:
            charsets = sql.listed(f"CHARSET(MAX({self.quote(name)}))" for name in strings)
            (row,) = self.rows(f"SELECT {charsets} FROM {relation} WHERE FALSE")
            columns |= {name: kinds.BINARY for name, charset in zip(strings, row, strict=True) if charset == "binary"}
        if bigints:  # only a decimal holds both an unsigned BIGINT and -1
            mixed = sql.listed(f"COALESCE({self.quote(name)}, -1) AS {self.quote(name)}" for name in bigints)
            described = self._description(f"(SELECT {mixed} FROM {relation}) m")
            columns |= {name: kinds.UNSIGNED for name, code, *_ in described if code in DECIMALS}
        return columns

    def _string(self, text: str) -> str:
        return f"_utf8mb4 X'{text.encode().hex()}'"  # the same whether or not a backslash escapes

    def cell(self, value: str, column: Column) -> str:
        if column.is_binary:
            return f"LOWER(HEX({value}))"
        if column.type == "float":
            value = f"{value} + 0e0"  # or a FLOAT is printed with six digits
        elif column.needs_cast or column.type == "boolean":
            value = f"{value} + 0"
        text = f"CONVERT({value} USING utf8mb4)"
        return f"CONCAT({text}, 'Z')" if column.is_instant else text

    def fingerprint(self, cells: Sequence[str]) -> str:
        """A long cell is hashed first, as CONCAT gives NULL for a long result. QUOTE spells NULL as a word."""
        parts = sql.listed(f"IF(LENGTH({cell}) > {LONG_CELL}, SHA2({cell}, 256), QUOTE({cell}))" for cell in cells)
        return f"CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {parts}), 256), 15), 16, 10) AS SIGNED)"
