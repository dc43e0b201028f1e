"""The small things that PostgreSQL and Spark spell differently, from which the translations are built."""

from dataclasses import dataclass, field

from starvault import sql
from starvault.engines.translation.values import Refused

_TYPES = {
    "text": ("text", "STRING"),
    "integer": ("bigint", "BIGINT"),
    "float": ("double precision", "DOUBLE"),
    "timestamp": ("timestamp", "TIMESTAMP_NTZ"),
}


@dataclass(frozen=True)
class Dialect:
    name: str
    # SQL of this translation that would mean something else, or be refused, where an argument is given a name:
    # in a subquery on PostgreSQL, and in a lambda on Spark.
    unmovable: set[str] = field(default_factory=set, compare=False)

    @property
    def is_postgres(self) -> bool:
        return self.name == "postgres"

    @property
    def title(self) -> str:
        return self.either("PostgreSQL", "Spark")

    def either(self, postgres: str, spark: str) -> str:
        return postgres if self.is_postgres else spark

    def by_bytes(self, text: object) -> str:
        return self.either(f'({text} COLLATE "C")', str(text))

    def string(self, text: str) -> str:
        if self.is_postgres and "\0" in text:
            raise Refused("PostgreSQL has no NUL character")
        escaped = text.replace("\\", "\\\\").replace("'", "\\'")
        return self.either(self.by_bytes(sql.string(text)), f"'{escaped}'")

    def cast(self, value: object, kind: str) -> str:
        """The engine's own cast, for values on which it agrees with DuckDB's."""
        cast = f"CAST({value} AS {self.either(*_TYPES.get(kind, (kind, kind)))})"
        return self.by_bytes(cast) if kind == "text" else cast

    def double(self, number: object) -> str:
        return self.cast(f"'{number}'", "float")

    def small(self, integer: object) -> str:
        """Positions and counts are 32-bit arguments."""
        return str(integer) if str(integer).isdigit() else f"CAST({integer} AS int)"

    def quotient(self, dividend: object, divisor: object) -> str:
        """Of integers, rounded towards zero."""
        return f"({dividend} {self.either('/', 'div')} {divisor})"

    def fail(self, message: str, text: object, kind: str) -> str:
        """Stop the statement, showing a text. PostgreSQL has no function for it, but quotes what it cannot cast."""
        said = f"{self.string(message)} || {text}"
        return self.cast(self.either(said, f"raise_error({said})"), kind)

    # Regular expressions, in the engine's own syntax

    @property
    def end(self) -> str:
        return self.either(r"\Z", r"\z")

    def matches(self, text: object, pattern: str) -> str:
        return f"({text} {self.either('~', 'RLIKE')} {self.string(pattern)})"

    def group(self, text: object, pattern: str, number: int) -> str:
        """A group of the first match, or the empty string."""
        quoted = self.string(pattern)
        return self.either(
            f"coalesce(regexp_substr({text}, {quoted}, 1, 1, '', {number}), left({text}, 0))",
            f"regexp_extract({text}, {quoted}, {number})",
        )

    def replace_all(self, text: object, pattern: str, replacement: str) -> str:
        flags = self.either(", 'g'", "")
        return f"regexp_replace({text}, {self.string(pattern)}, {self.string(replacement)}{flags})"

    def backreference(self, number: int) -> str:
        return self.either(rf"\{number or '&'}", f"${number}")
