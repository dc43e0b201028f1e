"""Oracle. Its rows are fingerprinted after they are read."""

from starvault.model.reflected import Column
from starvault.sources.databases.database import Database

WITH_ZONE = ("DB_TYPE_TIMESTAMP_TZ", "DB_TYPE_TIMESTAMP_LTZ")


class Oracle(Database):
    def _begin(self) -> None:
        self.rows("SET TRANSACTION READ ONLY")  # which also makes every statement see one instant

    def describe(self, relation: str) -> dict[str, Column]:
        """The driver drops a time's zone, so its values do not tell that it had one."""
        columns = super().describe(relation)
        for name, (_, kind, *_) in zip(list(columns), self._description(relation), strict=True):
            if kind.name in WITH_ZONE:
                columns[name] = Column("timestamp", is_instant=True)
        return columns

    def _without_rows(self, relation: str) -> str:
        return f"SELECT * FROM {relation} WHERE 1 = 0"

    def cell(self, value: str, column: Column) -> str:
        if column.is_instant:
            return f"""TO_CHAR(SYS_EXTRACT_UTC({value}), 'YYYY-MM-DD HH24:MI:SS.FF6"Z"')"""
        return value
