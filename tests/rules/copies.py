"""Copies of the mart after every step, which `--as-reported` must give back."""

import datetime as dt
from collections import Counter
from contextlib import contextmanager
from itertools import product

from starvault import sql
from starvault.commands.project import Project
from starvault.reported.mart import ReportedMart
from starvault.reported.retention import expire


def counted(rows, columns):
    """A column that was added later is NULL."""
    return Counter(tuple(row.get(column) for column in columns) for row in rows)


class Copies:
    def __init__(self):
        self.marts = {}  # by run: the rows of each table
        self.answers = {}  # by query, while nothing is written. Runs that left a table alone give one query

    def take(self, run_id, stored):
        self.marts[run_id] = {table: rows for table, rows in stored.items() if table.startswith("mart.")}

    def follow_renames(self, model):
        """Old states have today's names."""
        for section, prefix in {"dimensions": "mart.dim_", "facts": "mart.fact_"}.items():
            for (new, entry), mart in product(model.get(section, {}).items(), self.marts.values()):
                if (old := entry.get("renamed_from")) and prefix + old in mart:
                    rows = mart.pop(prefix + old)
                    renamed = [row | {f"{new}_key": row[f"{old}_key"]} for row in rows if section == "dimensions"]
                    mart[prefix + new] = renamed or rows

    @contextmanager
    def opened(self, warehouse, address, *, write=False):
        with (
            Project(warehouse.model_file, None, address).open(write=write) as engine,
            engine.transaction(rehearse=write),
        ):
            yield ReportedMart(engine)
        self.answers.clear()

    def reported(self, mart, run_id, table, columns=()):
        """A column that the table has lost since is there only if `columns` names it."""
        if columns and set(columns) <= set((whole := self.reported(mart, run_id, table))[0]):
            return whole
        select = f"SELECT {'date_key' if table == 'mart.dim_date' else sql.names(columns) or '*'} FROM {table}"
        if (query := mart.query(select, run_id)) not in self.answers:
            result = mart.engine.query(query)
            self.answers[query] = result.names, [dict(zip(result.names, row, strict=True)) for row in result.rows]
        return self.answers[query]

    def assert_given_back(self, mart, runs):
        for run_id in runs:
            for table, copy in self.marts[run_id].items():
                columns, rows = self.reported(mart, run_id, table)
                if copy and rows:  # a type that holds the old one shows the old values in its own way
                    copy = [{name: widened(row.get(name), rows, name) for name in columns} for row in copy]
                has, wants = counted(rows, columns), counted(copy, columns)
                assert has == wants, f"{table} as run {run_id} reported it\n{columns}\n{has - wants}\n{wants - has}"

    def check(self, warehouse, address):
        """Also with all states dropped but for every other one, and the differences between those."""
        runs = sorted(self.marts)
        with self.opened(warehouse, address, write=True) as mart:
            self.assert_given_back(mart, runs)
            for after, until in zip(runs[::2], runs[2::2], strict=False):
                self.assert_changes(mart, after, until)
            if tagged := runs[-4::-3][:2]:
                mart.reported.tags = {f"run {run_id}": run_id for run_id in tagged}
                expire(mart.engine, mart.reported, mart.last_run(), dt.timedelta(0), is_thorough=True)
                self.answers.clear()
                self.assert_given_back(ReportedMart(mart.engine, mart.reported), tagged)

    def assert_changes(self, mart, after, until):
        for table in (self.marts[after].keys() & self.marts[until].keys()) - {"mart.dim_date"}:
            first, last = (mart.tables(run_id)[table] for run_id in (after, until))
            if first is last and mart.had(first, after) == mart.had(first, until):
                columns = list(first.table.columns)
                before, later = (
                    Counter(mart.engine.rows(f"SELECT {sql.names(columns)} FROM {rows} r"))
                    for rows in mart.changed(table, after, until)
                )
                old, new = (
                    counted(self.reported(mart, run_id, table, columns)[1], columns) for run_id in (after, until)
                )
                assert (before - later, later - before) == (old - new, new - old), f"{table} from {after} to {until}"

    def follow_erasure(self, warehouse, address, today):
        """It may only blank cells of dimensions and facts. The copies then follow it."""
        with self.opened(warehouse, address) as mart:
            for run_id, copies in self.marts.items():
                for table, copy in copies.items():
                    columns, copies[table] = self.reported(mart, run_id, table)
                    key = mart.tables(run_id)[table].table.key
                    if table.startswith(("mart.dim_", "mart.fact_")):
                        now = {tuple(row.get(part) for part in key): row for row in today.get(table, ())}
                        assert_only_blanked(table, key, columns, copy, copies[table], now)


def widened(value, rows, column):
    kind = next((type(row[column]) for row in rows if row[column] is not None), None)
    if value is None or kind in (None, type(value)):
        return value
    return dt.datetime.combine(value, dt.time()) if kind is dt.datetime else kind(value)


def assert_only_blanked(table, key, columns, before, after, today):
    old, new = ({tuple(row[part] for part in key): row for row in rows} for rows in (before, after))
    assert old.keys() == new.keys(), f"an erasure changed which rows {table} had"
    for row_key, row in new.items():
        for column in columns:
            was = widened(old[row_key].get(column), after, column)
            allowed = (was, None, -1, today.get(row_key, {}).get(column))
            assert row[column] in allowed, f"an erasure made {table}.{column} {row[column]} in {old[row_key]}"
