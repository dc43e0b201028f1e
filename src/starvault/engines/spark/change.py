"""A set of row changes, as a MERGE and as a query of the rows that result."""

from dataclasses import dataclass

from starvault import sql
from starvault.engines.spark.dialect import quote, typed
from starvault.model.table import Columns, Table


@dataclass(frozen=True)
class Change:
    """The rows of `relation`, marked I, U or D in `_action`, meet the table's rows `by` some columns."""

    table: Table
    relation: str
    actions: frozenset[str]
    by: Columns
    columns: Columns = ()  # those that an update sets

    @property
    def _match(self) -> str:
        return sql.all_of([*(f"t.{quote(name)} = s.{quote(name)}" for name in self.by), "s._action <> 'I'"])

    def merge(self, target: object) -> str:
        names = [quote(name) for name in self.table.columns]
        updates = sql.listed(f"{quote(name)} = s.{quote(name)}" for name in self.columns)
        clauses = {
            "D": "WHEN MATCHED AND s._action = 'D' THEN DELETE",
            "U": f"WHEN MATCHED AND s._action = 'U' THEN UPDATE SET {updates}",
            "I": f"""WHEN NOT MATCHED AND s._action = 'I'
                     THEN INSERT ({sql.listed(names)}) VALUES ({sql.listed(f"s.{name}" for name in names)})""",
        }
        chosen = " ".join(clause for action, clause in clauses.items() if action in self.actions)
        return f"MERGE INTO {target} t USING {self.relation} s ON {self._match} {chosen}"

    def result(self, before: str) -> str:
        types = self.table.columns
        cells = {name: f"t.{quote(name)}" for name in types}
        if "U" in self.actions:
            cells |= {name: f"if(s._action = 'U', s.{quote(name)}, {cells[name]})" for name in self.columns}
        kept = f"""
            SELECT {sql.listed(f"{cell} AS {quote(name)}" for name, cell in cells.items())}
            FROM {before} t LEFT JOIN {self.relation} s ON {self._match} WHERE s._action IS DISTINCT FROM 'D'"""
        added = [f"SELECT {typed(types)} FROM {self.relation} s WHERE _action = 'I'"] if "I" in self.actions else []
        return sql.union([f"SELECT {typed(types)} FROM ({kept})", *added])
