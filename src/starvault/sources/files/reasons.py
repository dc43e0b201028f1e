"""What users are told about bad values and doubtful spellings."""

import re

from starvault.errors import RefusedFile
from starvault.sources.files.staged import File, Reject
from starvault.sources.files.survey import Verdict
from starvault.sources.files.table import UNCOMPUTED, Table
from starvault.sources.files.values import Rule, is_number


def _quoted(text: str) -> str:
    return f'"{text[:200]}{"…" if text[200:] else ""}"'


def of_value(rule: Rule, text: str, verdict: Verdict | None, record: int) -> str:
    """Why a cell is bad. The words leave out the value, which `erase` must be able to remove."""
    if text.endswith(UNCOMPUTED):
        return "is a formula that was never computed; open the workbook in a spreadsheet program and save it"
    if "\0" in text:
        return "holds a NUL character"
    if not text.strip() or (rule.is_key and text.strip() in rule.nulls):
        return "is empty, but is part of the key"
    kind = f"{'an' if rule.kind == 'integer' else 'a'} {rule.kind}"
    if rule.kind == "boolean":
        return "is not a boolean (true/false, yes/no, y/n, t/f or 1/0)"
    if not re.search(r"\d", text):
        return f"is not {kind}; if it means no value, list it in the source's `nulls`"
    if rule.is_whole and re.fullmatch(r"[-+]?\d([.,]\d+)?[eE]\+?(1[1-9]|[2-9]\d)", text.strip()):
        return f"is not exactly {kind}: a spreadsheet may have dropped digits; export the column with all of them"
    if rule.declared:
        return f'is not exactly {kind} with the `{rule.setting}` "{rule.declared}"'
    if verdict and verdict.spelling:
        reason = f"is not exactly {kind} written like {verdict.spelling.example}, as the column is"
        if any(misfit.record == record and any(misfit.held) for misfit in verdict.misfits):
            return f"{reason}; a column has one spelling, which its `{rule.setting}` can name"
        return reason if rule.is_time else f"is not exactly {kind}"
    return f"is not exactly {kind}" if is_number(rule.kind) else f"is not {kind} in a known spelling; see `format`"


def too_many(file: File, first: Reject, count: int) -> RefusedFile:
    subject = "" if first.column is None else f"{first.column} {_quoted(first.value or '')} "
    allowed = file.reading.max_rejects
    tally = f" The file has {count:,} bad rows." if count > 1 else ""
    remedy = f"raise `max_rejects`, which is {allowed}" if allowed else "set `max_rejects` to put bad rows aside"
    return file.refused(f"{subject}{first.reason}.{tally} Correct the file, or {remedy}.", first.line)


def other_spelling(table: Table, column: str, earlier: str, record: int, text: str) -> RefusedFile:
    setting = table.rule(column).setting
    return table.file.refused(
        f'{column} {_quoted(table.shown(text))} can be read two ways: with the `{setting}` "{earlier}" of another '
        f"delivery, or as this file's other values are written. Correct the file, or set the column's `{setting}`.",
        table.line(record),
    )


def refuse_doubt(table: Table, column: str, verdict: Verdict) -> None:
    """Refuse a column that cannot be read without a setting. Bad values that refuse it anyway are named first."""
    rule, file, (spelling, misfits, rival, disputed, _) = table.rule(column), table.file, verdict
    lacks_century = spelling and spelling.short_year and rule.field.years_from is None
    if not spelling or not (lacks_century or rival):
        return
    if sum(misfit.rows for misfit in misfits) > file.reading.max_rejects:
        record, text = misfits[0].record, table.shown(misfits[0].text)
        reason = of_value(rule, text, verdict, record)
        raise too_many(file, Reject(file.delivery_id, table.line(record), column, text, reason, None), 1)
    doubts = []
    if rival and disputed:
        doubts.append(
            f"{column} {_quoted(disputed.text)} can be read two ways: like {spelling.example}, "
            f'or like {rival.example}. Set its `{rule.setting}` to "{spelling.setting}" or "{rival.setting}".'
        )
    if lacks_century:
        doubts.append(f"{column} has two-digit years. Set its `years_from` to the first year they can mean, like 1930.")
    raise file.refused(" ".join(doubts), table.line(disputed.record) if disputed else None)
