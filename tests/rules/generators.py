"""Random steps. Values come from small pools, so that ties, returns and collisions are common."""

import datetime as dt
from dataclasses import replace
from decimal import Decimal
from itertools import combinations
from random import Random

from rules.oracle.reading import BAD, FLAGS, ordering_columns, unchanged_texts
from rules.oracle.timelines import Refused, names, pick
from rules.personal import marked
from rules.renaming import REFERENCES
from rules.steps import Backup, Delivery, Erase, Line, Load, Migrate, Rebuild, Rename, Restore, State, Undo

# A history spans ten days. In a zone, the clocks change on the fourth. Santiago's then skip midnight.
FIRST_DAYS = {
    None: [dt.datetime(2026, 1, 1)],
    "Europe/Prague": [dt.datetime(2025, 3, 27), dt.datetime(2025, 10, 23)],
    "America/Santiago": [dt.datetime(2025, 4, 3), dt.datetime(2025, 9, 4)],
}
STAMPS = [*((day, "") for day in range(1, 9)), (3, "T0230"), (3, "T1830"), (6, "T1200Z")]
ODD_TIMES = [
    dt.datetime(1800, 1, 1),
    dt.datetime(1850, 6, 1),
    dt.datetime(2025, 12, 31, 23, 59, 59, 999999),
    dt.datetime(2026, 1, 4, 23, 59, 59, 999999),
    dt.datetime(9999, 12, 31, 23, 59, 59),
]
POOLS = {
    "text": ["1", "2", "3", "a|ø"],
    "integer": [1, 2, 3, 10],
    "decimal(12,2)": [Decimal("0.10"), Decimal("5.00"), Decimal("-7.25")],
    "float": [0.1, 0.1 + 0.2, 0.3, -1e100],
    "boolean": [True, False],
    # By name, where the type does not say enough.
    "name": ["Ana", "ana", "Ben"],
    "city": ["Oslo", "OSLO", "Rome", "Paris, TX"],
    "kind": ["home", "work"],
    "score": [0, 1, 2],
    "op": ["U", "U", "D"],
    "revision": [1, 2, 3, 9, 10],
    "position": ["9", "10", "0/FFFFF0", "0/1000028", "1/A", "log.9", "log.10"],
    "event": list(range(1, 40)),
}
# Each example has its own mix, as some faults need much of one thing and little of the rest.
HABITS = {
    "undo": [0.05, 0.25],
    "erase": [0, 0.05, 0.2],
    "change": [0.15, 0.4],
    "correction": [0.05, 0.4],
    "in order": [0.2, 0.8],
    "parts": [0.03, 0.25],
    "flaw": [0.03, 0.1, 0.35],
    "repeat": [0.07, 0.25],
    "restore": [0.04, 0.15],
}
# The models of sources alone are quick, and have the most rules, so they come more often.
MODELS = [
    *("journals", "logs", "parts", "rates", "dumps", "dated", "feeds", "lookups"),
    *("journals", "logs", "parts", "parts", "events", "bridges", "vault", "business", "sequences"),
    *("parquet", "partial", "reconciled", "regions", "intervals", "unions", "takeover"),
    *("pending", "pits", "periods", "milestones", "tables", "shares", "daily"),
]
OLD_KEY_STEP = 1000
LENGTHS = [7, 10, 13]


def history(seed, model=None):
    """A model's name, and steps."""
    model, random = model or MODELS[seed % len(MODELS)], Random(seed)
    if model == "daily":
        return model, DailyGenerator(model, random).steps(2 * max(LENGTHS))
    return model, Generator(model, random).steps(random.choice(LENGTHS))


class Generator:
    def __init__(self, model, random):
        self.random, self.state = random, State.first(model)
        self.columns = self.state.file_columns
        self.sources = {name: source for name, source in self.state.design["sources"].items() if name in self.columns}
        zone = next((source["timezone"] for source in self.sources.values() if "timezone" in source), None)
        first = random.choice(FIRST_DAYS[zone])
        self.stamps = sorted(f"{first + dt.timedelta(days=day):%Y-%m-%d}{time}" for day, time in STAMPS)
        times = [first + dt.timedelta(hours=hours) for hours in (*range(0, 240, 12), 71.5, 74.5)] * 2
        self.pools = POOLS | {
            "timestamp": times + ([] if zone else ODD_TIMES),
            "date": [time.date() for time in times + ODD_TIMES],
        }
        self.steady = random.choice([0, 6, 6])  # rows of each dump that seldom change
        self.favourite, self.devotion = random.choice(list(self.sources)), random.choice([0.3, 0.3, 0.8])
        self.habits = {habit: random.choice(chances) for habit, chances in HABITS.items()}
        self.unused = {command: list(group) for command, group in self.state.changes.items()}
        self.withdrawn, self.has_backup = [], False

    def steps(self, count):
        steps = []
        for number in range(count):
            steps.append(self.step() if number else Load(self.files(self.random.randint(1, 3 * len(self.sources)))))
            try:
                state, _ = self.state.after(steps[-1])
            except Refused:
                continue
            before, self.state = self.known(), state
            self.withdrawn += [file for file in before if file not in self.known()]
        return [*steps, Restore(self.has_backup)] if self.has_backup or self.chance(0.4) else steps

    def known(self):
        return [*(record.file for record in self.state.ledger.standing()), *self.state.ledger.waiting]

    def chance(self, probability):
        return self.random.random() < probability

    def step(self):
        choose, standing = self.random.choice, self.state.ledger.standing()
        if standing and self.chance(self.habits["undo"]):
            return Undo(choose(choose([standing, standing[-2:]])).file.name)
        if self.chance(self.habits["erase"]):
            source = choose([name for name, source in self.sources.items() if "key" in source])
            rows = [line.cells for file in self.known() if file.source == source for line in file.lines]
            keys = [pick(row, self.key(source)) for row in (*rows, self.row(source))]
            key = choose([key for key in keys if None not in key])
            unions = [
                name
                for name, one in self.state.design["sources"].items()
                if source in one.get("union", ()) and "key" in one
            ]
            return Erase(choose(unions) if unions and self.chance(0.5) else source, key)
        if self.chance(0.02):
            return Rebuild()
        if self.chance(self.habits["restore"]):
            step = Backup() if not self.has_backup and self.chance(0.7) else Restore(self.has_backup)
            self.has_backup = isinstance(step, Backup)
            return step
        if self.chance(self.habits["change"] / 6) and (renames := self.renames()):
            return choose(renames)
        if self.chance(self.habits["change"] / 2) and (change := self.change("migrate")):
            return Migrate(change)
        files = self.files(choose([1, 1, 2, 3, 4]))
        change = self.change("load") if self.chance(self.habits["change"]) else None
        return Load(files, change, replace=self.chance(0.8), allow_future=self.chance(0.7))

    def renames(self):
        renames = [Rename(section, name) for section in REFERENCES for name in self.state.design.get(section, ())]
        return [rename for rename in renames if rename not in self.state.renames]

    def change(self, command):
        unused = self.unused.get(command)
        return unused.pop(self.random.randrange(len(unused)) if command == "migrate" else 0) if unused else None

    def key(self, source):
        return names(self.sources[source].get("key"))

    def cell(self, source, column):
        if column not in self.key(source) and self.chance(0.15):
            return None
        return self.random.choice(self.pools.get(column) or self.pools[self.columns[source][column]])

    def row(self, source):
        row = {column: self.cell(source, column) for column in self.columns[source]}
        if row.get("sk"):  # an old surrogate key, of which each member has its own
            row["sk"] = (row["sk"] * 20 + row[self.key(source)[0]]) * OLD_KEY_STEP
        return row

    def files(self, count):
        files = {}
        for _ in range(count):
            is_favoured = self.known() and self.chance(self.devotion)
            source = self.favourite if is_favoured else self.random.choice(list(self.sources))
            known = {file.name: file for file in self.known()} | files
            own = [file for file in known.values() if file.source == source]
            files |= {file.name: file for file in self.arrival(source, own)}
        return tuple(files.values())

    def arrival(self, source, known):
        choose, settings = self.random.choice, self.sources[source]
        twins = [one for one, other in combinations(known, 2) if (one.stamp, one.text) == (other.stamp, other.text)]
        if twins and self.chance(0.3):
            return [self.with_other_keys(choose(twins))]
        if known and self.chance(self.habits["repeat"]):
            file = choose(known)
            elsewhere = {"stamp": choose(self.stamps)} if self.chance(0.3) else {}
            return [replace(file, part=choose([file.part, "", "_again", "_again", "_b"]), **elsewhere)]
        if (gone := [one for one in self.withdrawn if one.source == source]) and self.chance(0.1):
            return [choose(gone)]
        latest = max((one.stamp for one in known), default="")
        later = [stamp for stamp in self.stamps if stamp > latest][: 2 if known else 6]
        stamp = choose(later if later and self.chance(self.habits["in order"]) else self.stamps)
        if known and self.chance(self.habits["correction"]):
            stamp = choose(known).stamp  # a correction, or another part
        if self.chance(0.005) and "every_day" not in str(self.state.design):  # so many days take minutes
            stamp = "2098-01-01"
        columns = tuple(self.columns[source])
        is_full = "dumps" in settings and self.chance(0.45)
        if is_full:
            pieces = self.dump(source, stamp, [one for one in known if one.is_full], known)
            columns = self.without_controls(source, columns) if self.chance(0.5) else columns
        elif settings["mode"] == "intervals":
            pieces = self.intervals(source, known)
        elif settings["mode"] == "snapshot":
            pieces = self.dump(source, stamp, known)
        else:
            parts = ["", "_b"] if "parts" in settings else [choose(["", "", "_b"])]
            pieces = {part: self.batch(source, known) for part in parts}
        if len(pieces) > 1 and self.chance(0.25):
            del pieces[choose(list(pieces))]
        if self.chance(self.habits["flaw"] / 3):
            columns = columns[::-1]
        separator = ";" if self.chance(self.habits["flaw"] / 4) else ","
        files = [
            Delivery(source, stamp, part, columns, self.flawed(source, rows), separator, is_full=is_full)
            for part, rows in pieces.items()
        ]
        suffix = settings["files"].partition(".")[2]
        return [file.saved_as(suffix) for file in files] if suffix else files

    def with_other_keys(self, file):
        """The correction of a part that had been a copy of another."""
        taken = {pick(line.cells, self.key(file.source)) for line in file.lines}
        rows = {pick(row, self.key(file.source)): row for row in (self.row(file.source) for _ in range(3))}
        lines = (Line(row) for key, row in rows.items() if key not in taken)
        return replace(file, lines=self.marked(file.source, lines))

    def marked(self, source, lines):
        return tuple(marked(source, self.sources[source], line) for line in lines)

    def without_controls(self, source, columns):
        return tuple(name for name in columns if name not in {*FLAGS, *ordering_columns(self.sources[source])})

    def intervals(self, source, known):
        """The rows of a dump's parts: most of an earlier dump's, and some new ones."""
        rows = [line.cells for line in self.random.choice(known).lines if self.chance(0.8)] if known else []
        rows = [row for row in rows if BAD not in row.values() and None not in pick(row, self.key(source))]
        rows += [self.interval(source) for _ in range(self.random.randint(0, 3 if rows else 8))]
        if not self.chance(self.habits["parts"]):
            return {"": rows}
        cut = self.random.randint(0, len(rows))
        return {"": rows[:cut], "_b": rows[cut:]}

    def interval(self, source):
        row, bounds = self.row(source), (self.sources[source]["valid_from"], self.sources[source]["valid_to"])
        if None not in pick(row, bounds) and self.chance(0.85):
            row |= zip(bounds, sorted(pick(row, bounds)), strict=True)
        if isinstance(row[bounds[1]], dt.datetime) and self.chance(0.25):
            row[bounds[1]] -= dt.timedelta(seconds=1)
        return row

    def of_a_part(self, source, rows, known):
        """The rows with some of the values of `complete_for`. Other keys come as an earlier dump had them."""
        key, scope = self.key(source), names(self.sources[source]["complete_for"])
        earlier = [line.cells for one in known for line in one.lines if self.chance(0.4)]
        rows = {pick(row, key): row for row in (*earlier, *rows) if BAD not in row.values()}.values()
        values = {one for one in dict.fromkeys(pick(row, scope) for row in rows) if self.chance(0.65)}
        return [row for row in rows if pick(row, scope) in values and None not in pick(row, key) and self.chance(0.9)]

    def partial(self, source, row):
        """The event with some cells as before. Where an empty cell says that, a NULL is often spelled out."""
        settings, row = self.sources[source], dict(row)
        for column, cell in row.items():
            texts = unchanged_texts(settings, column)
            if texts and self.chance(0.1 if column in FLAGS else 0.35):
                row[column] = texts[0] or None
            elif "" in texts and cell is None:
                row[column] = settings["nulls"][0]
        return row

    def dump(self, source, stamp, known, feed=()):
        """The rows of a dump's parts: a few edits away from the dump before it, or from the events of its `feed`."""
        key = self.key(source)
        like = max((one.stamp for one in known if one.stamp <= stamp), default=known[0].stamp if known else None)
        rows = [line.cells for one in known if one.stamp == like for line in one.lines]
        rows += [line.cells for one in feed if one.stamp <= stamp for line in one.lines if self.chance(0.3)]
        rows = [row for row in rows if BAD not in row.values() and None not in pick(row, key)]
        if not rows or self.chance(0.05):
            kind = str if self.columns[source][key[0]] == "text" else int
            rows = [self.row(source) for _ in range(self.random.randint(0, 5))]
            rows += [self.row(source) | {key[0]: kind(20 + number)} for number in range(self.steady)]
        rows = {pick(row, key): row for row in rows}
        for _ in range(self.random.randint(0, 3)):
            new = self.row(source)
            old = rows.get(pick(new, key))
            if old and self.chance(0.35):
                del rows[pick(new, key)]
            else:
                edited = {self.sources[source].get("effective_at")} if self.chance(0.8) else set()
                edited |= {self.random.choice(list(new)), self.random.choice(list(new))}
                rows[pick(new, key)] = {name: (new if name in edited or not old else old)[name] for name in new}
        rows = list(rows.values())
        if "complete_for" in self.sources[source]:
            rows = self.of_a_part(source, rows, known)
        if self.chance(0.3):
            self.random.shuffle(rows)
        suffix = "_v2" if like == stamp and self.chance(0.25) else ""
        if "parts" in self.sources[source] or self.chance(self.habits["parts"]):
            cut = self.random.randint(0, len(rows))
            return {suffix: rows[: cut + self.chance(0.3)], f"_b{suffix}": rows[cut:]}
        if like == stamp and self.chance(0.4):
            taken = {pick(line.cells, key) for one in known if one.stamp == stamp for line in one.lines}
            return {"_a": [row for row in rows if pick(row, key) not in taken or self.chance(0.1)]}
        return {suffix: rows}

    def batch(self, source, known):
        rows = [self.row(source) for _ in range(self.random.randint(0, 5))]
        if not (key := self.key(source)):
            return rows
        earlier = [line.cells for one in known for line in one.lines if None not in pick(line.cells, key)]
        if "unchanged" in self.sources[source]:
            rows = [self.partial(source, row) for row in rows]
        if self.sources[source]["mode"] == "changes":
            return [self.echo(source, row, earlier) if earlier and self.chance(0.4) else row for row in rows]
        rows += self.random.sample(earlier, 1) if earlier and self.chance(0.3) else []
        events = {pick(row, key): row for row in (*rows, *earlier)}
        return rows if self.chance(0.05) else [events[pick(row, key)] for row in rows]

    def echo(self, source, row, earlier):
        """An earlier event again: as it was, with one cell changed, or with only its key and its timestamp."""
        old, column = self.random.choice(earlier), self.random.choice(list(row))
        kept = {*self.key(source), self.sources[source].get("effective_at")}
        return self.random.choice(
            [old, old | {column: row[column]}, row | {name: old[name] for name in old.keys() & kept}]
        )

    def flawed(self, source, rows):
        """The rows as lines, now and then with a duplicate, a bad value, a cell too many or too few, or no key."""
        lines, key = [Line(row) for row in rows], self.key(source)
        for _ in range(2):
            if not lines or not self.chance(self.habits["flaw"]):
                continue
            place = self.random.randrange(len(lines))
            cells = lines[place].cells
            flaws = [
                Line(cells),
                Line(cells | dict.fromkeys(key[-1:])),
                Line(cells, lacking=self.random.choice(list(cells))),
            ]
            flaws += [Line(cells, surplus_at=self.random.randint(0, len(cells)))] * 2
            flaws += [Line(cells | {column: BAD}) for column in ("score", "amount") if column in cells] * 2
            flaw = self.random.choice(flaws)
            if flaw != lines[place] and self.chance(0.8):
                lines[place] = flaw
            else:
                lines.insert(self.random.randint(0, len(lines)), flaw)
        return self.marked(source, lines)


class DailyGenerator(Generator):
    """Mostly the next file of one source, in which each key has one event, with a later time and version."""

    def __init__(self, model, random):
        super().__init__(model, random)
        self.habits = dict.fromkeys(HABITS, 0.03) | {"in order": 0.95, "flaw": 0.08}
        self.stamps = [f"2026-01-{day:02}{time}" for day in range(1, 15) for time in ("", "T0230")]
        self.favourite, self.devotion, self.steady = random.choice(["crm", "accounts"]), 0.3, 0

    def dump(self, source, stamp, *known):
        """Many rows are dated later in the day than the next dump."""
        self.pools["timestamp"] = [dt.datetime.fromisoformat(f"{stamp[:10]}T{hour}") for hour in ("00", "12")]
        return super().dump(source, stamp, *known)

    def files(self, count):
        return super().files(1)

    def batch(self, source, known):
        rows = super().batch(source, known)
        if self.sources[source]["mode"] != "changes" or self.chance(0.1):
            return rows
        later = {"revision": 10 + len(known), "changed_at": dt.datetime(2026, 1, 2) + dt.timedelta(days=len(known))}
        rows = {pick(row, self.key(source)): row for row in rows}.values()
        return [row | {name: later[name] for name in later if name in row and self.chance(0.93)} for row in rows]
