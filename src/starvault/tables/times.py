"""The time dimension: every second of the day."""

from collections.abc import Iterator

from starvault.model import YamlPath, settings
from starvault.runner import KeySet, Model, Node, Run
from starvault.sql import Query, quote
from starvault.tables.dates import Calendar

TIME = {"time_key": "integer", "time": "text", "hour": "integer", "minute": "integer", "second": "integer"}


def build(model: Model, declared: settings.Times, place: YamlPath) -> Iterator[Node]:
    """The first role that refers to the dimension builds it too."""
    if not model.of(Times):
        yield (times := Times(model, "time", declared, TIME, place))
        yield times.unknown


class Times(Calendar):
    grain = "One row for each second of the day."

    def affected_keys(self, run: Run) -> list[KeySet]:
        return run.all_keys(self)

    def generated(self, run: Run, keys: KeySet) -> tuple[dict[str, str], str]:
        numbers = ", ".join(f"({number}, '{number:02}')" for number in range(60))
        sixty = Query("sixty", f"SELECT * FROM (VALUES {numbers}) AS v (n, digits)")
        seconds = f"""
            SELECT h.n * 10000 + m.n * 100 + s.n AS time_key, h.digits || ':' || m.digits || ':' || s.digits AS "time",
                   h.n AS "hour", m.n AS "minute", s.n AS "second"
            FROM {sixty} h CROSS JOIN {sixty} m CROSS JOIN {sixty} s WHERE h.n < 24"""
        return {name: quote(name) for name in TIME}, Query("seconds", seconds)
