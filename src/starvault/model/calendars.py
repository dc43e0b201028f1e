"""Validates the date and time dimensions, and lays out their tables."""

import datetime as dt

from starvault.model import settings
from starvault.model.derivations import Builder, Context, spelled_out, types_of
from starvault.model.design import Calendar, Origin
from starvault.model.document import YamlPath
from starvault.model.naming import layout
from starvault.model.table import Table
from starvault.model.types import Types

DATE = {"date_key": "integer", "date": "date", "year": "integer", "quarter": "integer", "month": "integer"}
DATE |= {"month_name": "text", "day": "integer", "weekday": "integer", "day_name": "text"}
DATE |= {"iso_year": "integer", "iso_week": "integer", "is_weekend": "boolean"}
FISCAL = {"fiscal_year": "integer", "fiscal_quarter": "integer", "fiscal_month": "integer"}
HOLIDAY = {"is_holiday": "boolean", "holiday_name": "text"}
TIME = {"time_key": "integer", "time": "text", "hour": "integer", "minute": "integer", "second": "integer"}


def build_calendar(name: str, asked: settings.Times, context: Context, place: YamlPath) -> Calendar:
    own, definition = _dates(asked, place) if isinstance(asked, settings.Dates) else (TIME, {})
    key = (f"{name}_key",)
    builder = Builder(context, Origin(table=Table("mart", f"dim_{name}", own, key), key=key, columns=own), place)
    for attribute, entry in spelled_out(asked.attributes, settings.Value, place / "attributes").items():
        builder.add(attribute, builder.value(attribute, entry, place / "attributes" / attribute))
    return Calendar(
        name=name,
        table=Table("mart", f"dim_{name}", layout(place, own, types_of(builder.values)), key),
        definition=builder.definition | definition,
        description=asked.description,
        settings=asked,
        rows=builder.build(f"dim_{name}"),
    )


def _dates(asked: settings.Dates, place: YamlPath) -> tuple[Types, dict[str, str]]:
    try:
        bounds = [dt.date.fromisoformat(day) for day in (asked.from_, asked.to) if day]
    except ValueError:
        raise place.error("write `from` and `to` as dates such as 2026-01-31.") from None
    if bounds != sorted(bounds):
        raise (place / "to").error("it lies before `from`. Swap them.")
    try:
        if asked.locale:
            import babel.localedata

            if not babel.localedata.exists(asked.locale.replace("-", "_")):
                raise (place / "locale").unknown("locale", asked.locale, babel.localedata.locale_identifiers())
        if asked.holidays:
            import holidays

            countries = holidays.list_supported_countries()
            regions = {f"{country}-{part}": None for country, parts in countries.items() for part in parts}
            (place / "holidays").pick("country or region", asked.holidays, dict.fromkeys(countries) | regions)
    except ModuleNotFoundError as error:
        raise place.error(f"it needs {error.name}. Install starvault with its `calendar` extra.") from None
    days = {"from": asked.from_, "to": asked.to}
    always = {end: str(dt.date.fromisoformat(day)) if day else "none" for end, day in days.items()}
    always["locale"] = (asked.locale or "none").replace("-", "_")
    options = {"fiscal_year_start": asked.fiscal_year_start, "holidays": asked.holidays}
    columns = DATE | (FISCAL if asked.fiscal_year_start else {}) | (HOLIDAY if asked.holidays else {})
    return columns, always | {name: str(value) for name, value in options.items() if value}
