"""What a name means at a place in a query. As in DuckDB, letter case does not count, even in quotes."""

from dataclasses import dataclass, field

from starvault.engines.translation.values import Refused, Value


@dataclass(frozen=True)
class Column:
    table: str
    name: str
    value: Value
    hidden: bool = False  # by USING: only its table's name reaches it

    def is_called(self, name: str, table: str = "") -> bool:
        return self.name.lower() == name.lower() and (self.table.lower() == table.lower() if table else not self.hidden)


@dataclass(frozen=True)
class Scope:
    columns: list[Column]
    outer: "Scope | None" = None
    aliases: dict[str, Value] = field(default_factory=dict)  # of the select list; a column of that name comes first
    ungrouped: frozenset[str] = frozenset()  # the aliases that come first, as their column is not in GROUP BY

    def find(self, name: str, table: str = "") -> Value:
        alias = None if table else self.aliases.get(name.lower())
        if alias and name.lower() in self.ungrouped:
            return alias
        found = next((column.value for column in self.columns if column.is_called(name, table)), alias)
        if found:
            return found
        if self.outer:
            return self.outer.find(name, table)
        raise Refused(f"there is no column {f'{table}.' if table else ''}{name}")
