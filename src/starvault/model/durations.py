"""Lengths of time, as the model writes them."""

import datetime as dt
import re

from starvault.model.document import YamlPath

DAY = 86400
# In seconds. A month and a year are their longest, so that nothing is kept for less than was asked.
UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": DAY, "week": 7 * DAY, "month": 31 * DAY, "year": 366 * DAY}


def duration(text: str | None, place: YamlPath, *units: str, lowest: int = 0) -> dt.timedelta | None:
    if not text:
        return None
    period = re.fullmatch(rf"([0-9]{{1,5}}) *({'|'.join(units)})s?", text)
    if not period or int(period[1]) < lowest:
        raise place.error(f"write a number of {'s, '.join(units[:-1])}s or {units[-1]}s, such as `365 days`.")
    return dt.timedelta(seconds=min(int(period[1]) * UNITS[period[2]], 2000 * UNITS["year"]))
