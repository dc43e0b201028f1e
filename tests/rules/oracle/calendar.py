"""Which days mart.dim_date holds."""

import datetime as dt

from rules.oracle.dimensions import CALENDARS, UNKNOWN, referring


def derive(world):
    columns = [(table, column) for table, column, dimension in referring(world.model) if dimension == "date"]
    if not columns:
        return
    keys = {UNKNOWN} | {row[column] for table, column in columns for row in world.tables[table]}
    if years := [key // 10000 for key in keys if 1900 <= key // 10000 <= 2100]:
        days = range(dt.date(min(years), 1, 1).toordinal(), dt.date(max(years), 12, 31).toordinal() + 1)
        keys |= {CALENDARS["date"](dt.date.fromordinal(day)) for day in days}
    world.tables["mart.dim_date"] = [{"date_key": key} for key in keys]
