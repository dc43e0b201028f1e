"""Many translations repeat an argument, so nested calls would grow exponentially. A long argument is named once."""

from collections.abc import Callable
from dataclasses import replace

from starvault import sql
from starvault.engines.translation.dialect import Dialect
from starvault.engines.translation.values import Refused, Value

SHORT = 200  # characters of SQL, up to which repeating an argument is cheaper than naming it
LONGEST = 2_000_000


def named_once(d: Dialect, arguments: list[Value], translate: Callable[..., Value]) -> Value:
    """What `translate` makes of the arguments. It must be a function that computes each of them for every row."""
    names = {
        number: replace(value, sql=f"_argument{number}_")
        for number, value in enumerate(arguments)
        if len(value.sql) > SHORT and not value.literal
    }

    def with_names() -> Value:
        return translate(*(names.get(number, value) for number, value in enumerate(arguments)))

    if names:
        trial = with_names().sql
        names = {number: name for number, name in names.items() if trial.count(name.sql) > 1}
    result = with_names()
    if names:
        named = {name.sql: arguments[number].sql for number, name in names.items()}
        can_move = not any(part in text for part in d.unmovable for text in (result.sql, *named.values()))
        result = Value(_let(d, named, result.sql), result.type) if can_move else translate(*arguments)
    if len(result.sql) > LONGEST:
        raise Refused(f"it needs more than {LONGEST:,} characters of SQL. Compute its inner part in a WITH clause")
    return result


def _let(d: Dialect, named: dict[str, str], body: str) -> str:
    if d.is_postgres:  # OFFSET keeps the planner from putting each argument back in every place
        return f"(SELECT {body} FROM (SELECT {sql.listed(f'{named[name]} AS {name}' for name in named)} OFFSET 0) let)"
    for name, value in named.items():
        body = f"transform(array({value}), {name} -> {body})[0]"
    return body
