"""The model being drafted: what names suggest, how sure a setting is, and what is known of each source."""

import re
import unicodedata
from collections.abc import Container
from dataclasses import dataclass, field
from enum import Enum
from itertools import count
from typing import Any, NamedTuple

from starvault import sql
from starvault.model import Columns, Types
from starvault.sources.files.values import is_number

Entry = dict[str, Any]  # a part of the model
TIMES = ("timestamp", "date")
DELETED_MARKS = ("true", "t", "yes", "y", "1", "x")


def _either(words: str) -> str:
    return f"({words.replace(' ', '|')})"


def _ending(words: str) -> str:
    return rf"(.*_)?{_either(words)}"


class NameHint(Enum):
    """What the name of a column or a table suggests that it holds."""

    IDENTIFIER = _ending("id key sk code cd no nr num number ref reference sku symbol uuid guid isbn iban [a-z]*nummer")
    CODE = (
        _ending(
            "zip zip_?code zip[45] post_?code postal postal_?code plz cep phone tel telephone telefon mobile fax msisdn"
            " ssn ean upc gtin barcode imei"
        )
        + r"(_?(no|nr|num|number|\d))?"
    )
    # Numbers that name or place something, and that nobody adds up.
    NO_MEASURE = _ending(
        "year yr fy quarter qtr month mon week day weekday hour minute period account acct konto card bank branch"
        " routing type kind class category status state flag level rank priority version lat latitude lon lng longitude"
        " operation index idx seq line position floor store customer product vendor supplier department dept"
        " region district"
    )
    TIME = _ending("date datum day dt dob born birthday time timestamp ts at on created updated modified") + (
        r"(_(ms|us|utc|key))?|date_.*|.*[a-z]{3}date|.*yymmdd"
    )
    DAY = _ending("date day dob born birthday on") + "|date_.*"
    BIRTH = r".*(birth|born|dob).*"
    MONEY = _ending("amount amt price cost total balance fee revenue salary tax sales profit discount cents betrag")
    TURNOVER = _ending("amount amt total balance revenue sales profit betrag")  # money that belongs to a period
    QUANTITY = _ending("qty quantity count units volume population duration bytes views clicks") + r"|(num|n|total)_.*"
    LABEL = _ending("name title email description")
    ARTICLE = r"(product|item|article|variant)_?(id|no|code|key)|(.*_)?sku"
    COUNTER = _ending("line line_no line_number position pos item_no")
    STATUS = _ending("status state")
    OPERATION = _ending("op oper operation action change change_type change_flag op_type operation_type dml_type")
    CHANGE_MARK = r".*(flag|ind|indicator|type|mode|cdc|iud|delta|dml).*"  # if it holds only I, U and D
    DELETED = (
        r"((fivetran|ab_cdc|sdc|dbt|hoodie|row|record|soft|date)_)?(is_?)?(deleted?|del|removed|discarded)"
        r"(_?(at|on|date|time|ts|flag|flg|fl|ind|indicator|yn))?|deletion_(flag|date|time|indicator)"
    )
    UPDATED = r"(last_?|date_)?(updated?|modified|changed)(_?(at|on|date|time|ts))?|system_modstamp"
    VERSION = r"(row_)?version|revision|seq|lsn"
    VALID_FROM = r"(fivetran|row|scd)_start|((dbt|row)_)?(valid|effective|eff)_(from|start)(_(date|at|ts|dt))?"
    VALID_TO = r"(fivetran|row|scd)_end|((dbt|row)_)?(valid|effective|eff)_(to|until|end|through)(_(date|at|ts|dt))?"
    EVENTS = _ending(
        "transaction trans? txn payment sale order invoice rental booking event line detail transfer trade purchase"
        " shipment visit click reading measurement movement posting entry log refund claim trip order_item"
    )
    ENTITIES = _ending("customer client user member employee product supplier vendor store shop account company")
    # The columns that replication tools add: when they saw a change, when they read a row, its place in the
    # database's log, and those that say nothing about the row.
    CAPTURED = _either(
        "fivetran_synced ab_cdc_updated_at commit_timestamp (dms|cdc|commit|transact)_(ts|time|timestamp)"
        " ar_h_(commit_)?timestamp source_ts_ms"
    )
    EXTRACTED = _either("airbyte_(extracted|emitted)_at sdc_extracted_at")
    LOG_POSITION = _either(
        "ab_cdc_(lsn|log_file|log_pos) sdc_sequence commit_version ar_h_change_seq transact_seq start_lsn seqval"
    )
    BOOKKEEPING = _either(
        "airbyte_(raw_id|ab_id|meta|generation_id|loaded_at|normalized_at|unique_key|.*_hashid) ab_cdc_cursor"
        " fivetran_(index|active) dbt_(scd_id|updated_at) sdc_(batched_at|received_at|table_version)"
        " end_lsn update_mask"
    )

    def fits(self, name: str) -> bool:
        return bool(re.fullmatch(self.value, slug(name)))


def slug(text: str) -> str:
    """A name in lower case, with _ between its words."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", unicodedata.normalize("NFC", text))
    return re.sub(r"[\W_]+", "_", spaced.replace("%", " pct ").replace("#", " no ")).strip("_").lower()


def row_noun(source: str) -> str:
    """What one row of a source is: `customers` and `customer_changes` both hold a customer."""
    name = re.sub(r"_(changes?|updates?|deltas?|cdc|feed|snapshot|history)$", "", source)
    name = re.sub(r"^(dim|snap|airbyte_raw|\w+_(public|dbo))_", "", name)
    endings = {r"(?<=[el]l)ves$": "f", r"(?<=\w\w)(?<!mov)(?<!ser)ies$": "y"}
    endings[r"(?<=ss|sh|ch)es$|(?<=x)es$|(?<=status)es$"] = ""
    for plural, singular in endings.items():
        if re.search(plural, name):
            return re.sub(plural, singular, name)
    return re.sub(r"(?<=\w[^siu])(?<!tran)s$", "", name)


def identified(column: str) -> str:
    """What a column identifies: `customer` for `customer_id`."""
    match = re.fullmatch(NameHint.IDENTIFIER.value, slug(column))
    return (match[1] or "").rstrip("_") if match else slug(column)


def unused_name(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}_{number}" for number in count(2))
    return name if name not in taken else next(other for other in numbered if other not in taken)


def one_or_list(names: Columns | list[str]) -> str | list[str]:
    return names[0] if len(names) == 1 else list(names)


@dataclass(frozen=True)
class Guess:
    """A setting's value, and why it was guessed."""

    value: Any
    note: str


class Question(Guess):
    """A guess that the data cannot confirm."""


class Suggestion(Question):
    """A setting that would hide rows or switch off a guard. It is written as a comment, for the user to decide."""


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
    codes: set[str] = field(default_factory=set)  # columns of numbers whose values look like codes or dates
    where: Guess | None = None  # leaves out deleted rows, in a mode that has no `deleted_when`
    is_fact: bool = False
    is_periodic: bool = False  # each dump holds the amounts of another period
    has_tied_files: bool = False  # some files have the same as-of, but are not parts of one dump
    keys_recur: bool = False  # each file repeats most keys of the one before
    loses_keys: bool = False  # keys were seen to drop out of its dumps

    def columns_like(self, hint: NameHint, *kinds: str) -> list[str]:
        """The columns whose names fit, of these types if any are given."""
        return [name for name, kind in self.types.items() if (kind in kinds or not kinds) and hint.fits(name)]

    def column_like(self, hint: NameHint, *kinds: str) -> str | None:
        return next(iter(self.columns_like(hint, *kinds)), None)

    def __post_init__(self) -> None:
        self.captured = self.column_like(NameHint.CAPTURED, *TIMES)
        self.updated = self.captured or self.column_like(NameHint.UPDATED, *TIMES)
        self.version = self.column_like(NameHint.VERSION, "integer")
        self.is_events = NameHint.EVENTS.fits(row_noun(self.name))
        tools = (NameHint.CAPTURED, NameHint.EXTRACTED, NameHint.LOG_POSITION, NameHint.BOOKKEEPING)
        self.added = [name for hint in tools for name in self.columns_like(hint)]  # by a replication tool
        start, end = self.column_like(NameHint.VALID_FROM, *TIMES), self.column_like(NameHint.VALID_TO, *TIMES)
        self.interval: Columns = (start, end) if start and end else ()
        # Whether it keeps its own history, as a dbt snapshot and a table in Fivetran's history mode do.
        self.is_history = bool(self.interval) and slug(start or "").startswith(("dbt_", "fivetran_"))
        self.deletion_flags = self.columns_like(NameHint.DELETED)

    @property
    def times(self) -> list[str]:
        """The columns that say when something happened, rather than when its row was written."""
        written = {*self.added, *self.deletion_flags, *self.control, *self.columns_like(NameHint.UPDATED)}
        written |= {*self.columns_like(NameHint.BIRTH)}
        written |= {*self.interval} if self.is_history else set()
        return [name for name, kind in self.types.items() if kind in TIMES and name not in written]

    @property
    def referring(self) -> set[str]:
        return {column for reference in self.references for column in reference.by}

    @property
    def values(self) -> list[str]:
        """The columns that describe a row."""
        return [name for name in self.types if name not in (*self.key, *self.control, *self.added)]

    @property
    def measures(self) -> list[str]:
        others = {*self.referring, *self.codes, *self.deletion_flags, self.version}
        numbers = (name for name in self.values if is_number(self.types[name]))
        hints = (NameHint.IDENTIFIER, NameHint.CODE, NameHint.NO_MEASURE, NameHint.TIME)
        return [name for name in numbers if name not in others and not _is_named_otherwise(name, hints, self.types)]

    @property
    def is_bridge(self) -> bool:
        """Whether it holds nothing but pairs of references."""
        columns = self.types.keys() - {self.updated, *self.added, *self.deletion_flags}
        return len(self.references) > 1 and columns == self.referring == set(self.key)


def _is_named_otherwise(name: str, hints: tuple[NameHint, ...], types: Types) -> bool:
    """Whether a number's name says that it is no measure. `price_per_day` and `total_time` are measures."""
    if re.search(r"(^|_)per_|^(total|num|sum|avg)_(?!.*_(id|no|code)$)", slug(name)):
        return False
    is_length = types[name] != "integer" and slug(name).endswith("time")
    return not is_length and any(hint.fits(name) for hint in hints)


def is_own_id(column: str, source: SourceDraft) -> bool:
    """Whether a column is named like `id` or `customer_id` in a source of customers."""
    noun = row_noun(source.name)
    return NameHint.IDENTIFIER.fits(column) and identified(column) in ("", "fivetran", noun, noun.rpartition("_")[2])


def deletion_test(name: str, kind: str) -> str:
    """The condition under which a column that is named like a deletion flag marks its row as deleted."""
    column = quoted_if_needed(name)
    if kind in TIMES:
        return f"year({column}) BETWEEN 1971 AND 2999"  # some systems write 1970 or 9999 for `never`
    if kind == "text" and NameHint.TIME.fits(name):
        return f"regexp_matches({column}, '[1-9]')"
    if kind == "text":
        return f"lower({column}) IN ({', '.join(map(repr, DELETED_MARKS))})"
    return f"{column} = true" if kind == "boolean" else f"{column} <> 0"


def quoted_if_needed(name: str) -> str:
    return name if re.fullmatch(r"[a-z]\w*_\w+|op|deleted", name) else sql.quote(name)


def mark_facts(sources: list[SourceDraft]) -> None:
    """Facts are events and numbers. What has a name, lasts or is referred to is more likely a dimension."""
    referred = {to.target for source in sources for to in source.references if to.by != source.key}
    for source in sources:
        amounts = [name for name in source.measures if source.types[name] != "integer" or NameHint.QUANTITY.fits(name)]
        refers = any(to.by != source.key for to in source.references)
        signs = sum(map(bool, (source.times, amounts, refers)))
        is_lasting = source.keys_recur and not refers
        is_named = NameHint.ENTITIES.fits(row_noun(source.name)) or source.column_like(NameHint.LABEL, "text")
        is_entity = source.name in referred or is_named or is_lasting
        has_signs = bool(signs or source.measures) if source.is_events else signs > 1 and not is_entity
        has_signs &= not source.is_history or source.is_events
        has_money = any(map(NameHint.TURNOVER.fits, source.measures))
        is_listed = source.name in referred or is_named or source.updated or source.is_events
        source.is_periodic = source.keys_recur and has_money and not (is_listed or source.times or source.interval)
        source.is_fact = (
            has_signs or source.is_periodic or not source.key or any(column in source.times for column in source.key)
        )
