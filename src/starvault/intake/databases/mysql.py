"""MariaDB and MySQL."""

from collections.abc import Sequence

from starvault import sql
from starvault.intake.databases import kinds
from starvault.intake.databases.database import Database
from starvault.model.reflected import Column

# By the protocol's type codes.
DECIMALS, TEXT_OR_BINARY = (0, 246), (15, *range(249, 256))
COLUMNS = dict.fromkeys((1, 2, 3, 8, 9), Column("integer")) | dict.fromkeys((4, 5), Column("float"))
COLUMNS |= dict.fromkeys((13, 16), Column("integer", needs_cast=True))
COLUMNS |= {7: Column("timestamp", is_instant=True), 10: Column("date"), 12: Column("timestamp")}


class MySQL(Database):
    def _begin(self) -> None:
        self.rows("SET time_zone = '+00:00'")
        self.rows("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        self.rows("START TRANSACTION WITH CONSISTENT SNAPSHOT")

    def describe(self, relation: str) -> dict[str, Column]:
        found = {}
        for name, code, _, _, _, scale, *_ in self._description(relation):
            found[name] = Column(kinds.decimal(38, scale)) if code in DECIMALS else COLUMNS.get(code, Column("text"))
            charset = f"SELECT CHARSET(MAX({self.quote(name)})) FROM {relation} WHERE FALSE"
            if code in TEXT_OR_BINARY and self.rows(charset) == [("binary",)]:
                found[name] = kinds.BINARY
        return found

    def _string(self, text: str) -> str:
        return f"_utf8mb4 X'{text.encode().hex()}'"  # the same whether or not a backslash escapes

    def cell(self, value: str, column: Column) -> str:
        if column.is_binary:
            return f"LOWER(HEX({value}))"
        if column.needs_cast or column.type == "boolean":
            value = f"{value} + 0"
        text = f"CONVERT({value} USING utf8mb4)"
        return f"CONCAT({text}, 'Z')" if column.is_instant else text

    def fingerprint(self, cells: Sequence[str]) -> str:
        """Each cell is hashed first, as CONCAT gives NULL for a long result."""
        hashes = sql.listed(f"COALESCE(MD5({cell}), '-')" for cell in cells)
        return f"CAST(CONV(LEFT(MD5(CONCAT({hashes})), 15), 16, 10) AS SIGNED)"
