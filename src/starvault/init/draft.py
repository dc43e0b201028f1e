"""The model being drafted: what names suggest, what is known of each source, and the star schema that follows."""

import re
import unicodedata
from collections.abc import Container
from dataclasses import dataclass, field
from enum import Enum
from itertools import count
from typing import Any, NamedTuple

from starvault.model import Columns, Types
from starvault.model.table import INTERVAL
from starvault.model.types import digits
from starvault.tables.dimensions import FLAGS
from starvault.tables.roles import CALENDARS

Entry = dict[str, Any]  # a part of the model
RESERVED = {*INTERVAL, *FLAGS}  # a dimension's own columns


def _ending(words: str) -> str:
    return rf"(.*_)?({words.replace(' ', '|')})"


class NameHint(Enum):
    """What the name of a column or a table suggests that it holds."""

    IDENTIFIER = _ending("id key code no nr num number ref reference sku symbol uuid guid isbn iban")
    CODE = _ending("zip zipcode postcode postal_code phone telephone mobile fax")
    MONEY = _ending("amount price cost total balance fee revenue salary tax")
    QUANTITY = _ending("qty quantity count units")
    LABEL = _ending("name title email description")
    COUNTER = _ending("line line_no line_number position pos item_no")
    STATUS = _ending("status state")
    OPERATION = _ending("op operation action change change_type change_flag")
    DELETED = r"(is_)?deleted(_at|_on|_flag)?"
    UPDATED = r"(last_|date_)?(updated?|modified|changed)(_at|_on|_date|_time|_ts)?"
    VERSION = r"(row_)?version|revision|seq|lsn"
    EVENTS = _ending(
        "transaction txn payment sale order invoice rental booking event line detail transfer trade purchase shipment"
        " visit click reading measurement movement posting entry log refund claim trip"
    )

    def fits(self, name: str) -> bool:
        return bool(re.fullmatch(self.value, slug(name)))


def slug(text: str) -> str:
    """A name in lower case, with _ between its words."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", unicodedata.normalize("NFC", text))
    return re.sub(r"[\W_]+", "_", spaced.replace("%", " pct ").replace("#", " no ")).strip("_").lower()


def row_noun(source: str) -> str:
    """What one row of a source is: `customers` and `customer_changes` both hold a customer."""
    name = re.sub(r"_(changes?|updates?|deltas?|cdc|feed)$", "", source)
    endings = {r"(?<=[el]l)ves$": "f", r"(?<=\w\w)(?<!mov)(?<!ser)ies$": "y"}
    endings[r"(?<=ss|sh|ch)es$|(?<=x)es$|(?<=status)es$"] = ""
    for plural, singular in endings.items():
        if re.search(plural, name):
            return re.sub(plural, singular, name)
    return re.sub(r"(?<=\w[^siu])s$", "", name)


def identified(column: str) -> str:
    """What a column identifies: `customer` for `customer_id`."""
    match = re.fullmatch(NameHint.IDENTIFIER.value, slug(column))
    return (match[1] or "").rstrip("_") if match else slug(column)


def unused_name(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}_{number}" for number in count(2))
    return name if name not in taken else next(other for other in numbered if other not in taken)


def one_or_list(names: Columns | list[str]) -> str | list[str]:
    return names[0] if len(names) == 1 else list(names)


class Guess(NamedTuple):
    """A setting's value, and why it was guessed."""

    value: Any
    note: str


class KeyReference(NamedTuple):
    """Columns that hold the key of the source `target`."""

    by: Columns
    target: str


@dataclass
class SourceDraft:
    """What is known of a source, whether it comes from files or from a database."""

    name: str
    types: Types
    settings: Entry
    key: Columns = ()
    control: Columns = ()  # columns that date, order or delete rows
    references: list[KeyReference] = field(default_factory=list)
    is_fact: bool = False
    has_tied_files: bool = False  # some files have the same as-of, but are not parts of one dump
    keys_recur: bool = False  # each file repeats most keys of the one before
    loses_keys: bool = False  # keys were seen to drop out of its dumps

    def column_like(self, hint: NameHint, *kinds: str) -> str | None:
        """The first column of one of these types whose name fits."""
        return next((name for name, kind in self.types.items() if kind in kinds and hint.fits(name)), None)

    def __post_init__(self) -> None:
        self.updated = self.column_like(NameHint.UPDATED, "timestamp", "date")
        self.version = self.column_like(NameHint.VERSION, "integer")
        self.is_events = NameHint.EVENTS.fits(row_noun(self.name))
        # The columns that say when something happened, rather than when its row was written.
        written = (self.updated, self.column_like(NameHint.DELETED, "timestamp", "date"))
        self.times = [c for c, kind in self.types.items() if kind in ("date", "timestamp") and c not in written]

    @property
    def referring(self) -> set[str]:
        return {column for reference in self.references for column in reference.by}

    @property
    def measures(self) -> list[str]:
        others = {*self.key, *self.referring, self.version}
        numbers = (name for name, kind in self.types.items() if kind in ("integer", "float") or digits(kind))
        return [name for name in numbers if name not in others and not NameHint.IDENTIFIER.fits(name)]

    @property
    def is_bridge(self) -> bool:
        """Whether it holds nothing but pairs of references."""
        return len(self.references) > 1 and self.types.keys() - {self.updated} == self.referring == set(self.key)


def mark_facts(sources: list[SourceDraft]) -> None:
    """Facts are events and numbers. What has a name, lasts or is referred to is more likely a dimension."""
    referred = {to.target for source in sources for to in source.references if to.by != source.key}
    for source in sources:
        amounts = [name for name in source.measures if source.types[name] != "integer" or NameHint.QUANTITY.fits(name)]
        refers = any(to.by != source.key for to in source.references)
        signs = sum(map(bool, (source.times, amounts, refers)))
        is_lasting = source.keys_recur and not refers
        is_entity = source.name in referred or source.column_like(NameHint.LABEL, "text") or is_lasting
        has_signs = bool(signs or source.measures) if source.is_events else signs > 1 and not is_entity
        source.is_fact = has_signs or not source.key or any(column in source.times for column in source.key)


class StarSchema:
    """Arranges sources as dimensions, facts and bridges."""

    def __init__(self, sources: list[SourceDraft]) -> None:
        self.sources = {source.name: source for source in sources}
        self.dimensions: dict[str, str] = {}  # by source
        for source in sorted(sources, key=lambda source: len(source.name)):
            if not (source.is_fact or source.is_bridge or RESERVED & set(map(str.casefold, source.key))):
                taken = {*CALENDARS, *self.dimensions.values(), *_key_prefixes(source)}
                name = row_noun(source.name)
                self.dimensions[source.name] = unused_name(source.name if name in taken else name, taken)

    def model(self) -> dict[str, Entry]:
        dimensions, facts, bridges = Entry(), Entry(), Entry()
        for source in self.sources.values():
            name = row_noun(source.name)
            if source.name in self.dimensions:
                dimensions[self.dimensions[source.name]] = self._dimension(source)
            elif source.is_bridge and all(to.target in self.dimensions for to in source.references):
                entry = {"source": source.name, "dimensions": self._roles(source.references, set())}
                bridges[unused_name(name, bridges)] = Guess(entry, "it holds nothing but pairs of references")
            else:
                facts[unused_name(name, facts)] = Guess(self._fact(source), "its rows look like events or numbers")
        sources = {name: source.settings for name, source in self.sources.items()}
        return {"sources": sources, "dimensions": dimensions, "facts": facts, "bridges": bridges}

    def _roles(self, references: list[KeyReference], taken: set[str], lookup: str = "") -> Entry:
        """Each reference to a dimension, under a name that is not `taken`."""
        roles = Entry()
        for by, target in references:
            if dimension := self.dimensions.get(target):
                name = identified(by[0]) if len(by) == 1 else ""
                name = unused_name(name or dimension, {*CALENDARS, *taken, *roles})
                columns = one_or_list([f"{lookup}.{column}" if lookup else column for column in by])
                roles[name] = columns if name == dimension else {"dimension": dimension, "by": columns}
        return roles

    def _dimension(self, source: SourceDraft) -> Entry:
        name = self.dimensions[source.name]
        entry: Entry = {"source": source.name, "scd": 2, "backdate": True}
        own = [column for column in source.types if column not in (*source.key, *source.control)]
        references = [to for to in source.references if to.by != source.key]
        roles = self._roles(references, {name, *_key_prefixes(source)})
        attributes = _renamed(own, {*RESERVED, f"{name}_key"})
        for role, by in roles.items():
            in_full = by if isinstance(by, dict) else {"dimension": role, "by": by}
            attributes[unused_name(role, {*map(str.casefold, source.types), *attributes})] = in_full
        return entry | ({"attributes": attributes} if any(attributes.values()) else {})

    def _fact(self, source: SourceDraft) -> Entry:
        entry: Entry = {"source": source.name}
        taken = _key_prefixes(source)
        roles = self._roles(source.references, taken)
        times = {column: column for column in source.times}
        if times:
            entry["at"] = Guess(source.times[0], "its first time") if len(times) > 1 else source.times[0]
        elif header := next((to for to in source.references if self.sources[to.target].is_fact), None):
            # An order's lines take the order's dimensions and dates.
            parent, lookup = self.sources[header.target], row_noun(header.target)
            entry["lookups"] = {lookup: {"source": parent.name, "by": one_or_list(header.by)}}
            roles |= self._roles(parent.references, taken | set(roles), lookup)
            times = {column: f"{lookup}.{column}" for column in parent.times}
        for column, by in times.items():
            name = re.sub(r"(^|_)(at|on|date|time|datetime|timestamp|ts)$", "", slug(column))
            name = name.removeprefix("date_")
            roles[unused_name(f"{name or 'event'}_date", taken | set(roles))] = {"dimension": "date", "by": by}
        if source.loses_keys:
            entry["on_delete"] = Guess("keep", "rows drop out of the dumps; they stay here, marked is_deleted")
        used = {column for to in source.references if to.target in self.dimensions for column in to.by}
        used |= {*source.key, *source.control, *source.measures, *source.times[:1]}
        reserved = {"is_deleted", *(f"{role}_key" for role in roles)}
        attributes = _renamed([column for column in source.types if column not in used], reserved)
        values = {"measures": source.measures, "attributes": attributes if any(attributes.values()) else [*attributes]}
        return entry | {setting: value for setting, value in ({"dimensions": roles} | values).items() if value}


def _key_prefixes(source: SourceDraft) -> set[str]:
    """The names whose `<name>_key` would be a column of the source's key."""
    return {column.casefold().removesuffix("_key") for column in source.key if column.casefold().endswith("_key")}


def _renamed(columns: list[str], reserved: set[str]) -> Entry:
    """Attributes, with those whose name the table needs for itself under another."""
    clashing = {name: unused_name(f"source_{name}", columns) for name in columns if name.casefold() in reserved}
    return {clashing.get(name, name): name if name in clashing else None for name in columns}
