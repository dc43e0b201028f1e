"""Random steps. Values come from small pools, so that ties, returns and collisions are common."""

import datetime as dt
from decimal import Decimal

from rules import oracle
from rules.oracle.history import BAD, Refused
from rules.oracle.timelines import names, pick
from rules.steps import Delivery, Erase, Line, Load, Migrate, Rebuild, State, Undo

STAMPS = [*(f"2026-01-0{day}" for day in range(2, 10)), "2026-01-04T0600", "2026-01-04T1830", "2026-01-07T1200"]
TIMES = [dt.datetime(2026, 1, day, hour) for day in range(1, 11) for hour in (0, 12)]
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
    "timestamp": TIMES * 2 + ODD_TIMES,
    "date": [time.date() for time in TIMES * 2 + ODD_TIMES],
    # By name, where the type does not say enough.
    "name": ["Ana", "ana", "Ben"],
    "city": ["Oslo", "OSLO", "Rome", "Paris, TX"],
    "kind": ["home", "work"],
    "score": [0, 1, 2],
    "op": ["U", "U", "D"],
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
}


class Generator:
    def __init__(self, model, random):
        self.random, self.state = random, State.first(model)
        self.sources = self.state.last_sources
        self.steady = random.choice([0, 6, 6])  # rows of each dump that seldom change
        self.favourite = random.choice(list(self.sources))
        self.habits = {habit: random.choice(chances) for habit, chances in HABITS.items()}
        self.unused = {command: list(group) for command, group in self.state.changes.items()}
        self.withdrawn = []

    def steps(self, count):
        steps = []
        for number in range(count):
            steps.append(self.step() if number else Load(self.files(self.random.randint(1, 3 * len(self.sources)))))
            state = self.state.after(steps[-1])
            try:
                oracle.expected(state.model, state.deliveries.values(), state.erased)
            except Refused:
                continue
            self.withdrawn += [one for one in self.state.deliveries.values() if one not in state.deliveries.values()]
            self.state = state
        return steps

    def chance(self, probability):
        return self.random.random() < probability

    def step(self):
        choose, in_force = self.random.choice, list(self.state.deliveries.values())
        if in_force and self.chance(self.habits["undo"]):
            return Undo(choose(in_force).name)
        if self.chance(self.habits["erase"]):
            source = choose([name for name, source in self.state.model["sources"].items() if "key" in source])
            rows = [line.cells for one in in_force if one.source == source for line in one.lines]
            keys = [pick(row, self.key(source)) for row in (*rows, self.row(source))]
            return Erase(source, choose([key for key in keys if None not in key]))
        if self.chance(0.02):
            return Rebuild()
        if self.chance(self.habits["change"] / 2) and (change := self.change("migrate")):
            return Migrate(change)
        files = self.files(choose([1, 1, 2, 3, 4]))
        return Load(files, self.change("load") if self.chance(self.habits["change"]) else None)

    def change(self, command):
        unused = self.unused.get(command)
        return unused.pop(0) if unused else None

    def key(self, source):
        return names(self.sources[source].get("key"))

    def cell(self, source, column):
        if column not in self.key(source) and self.chance(0.15):
            return None
        return self.random.choice(POOLS.get(column) or POOLS[self.sources[source]["columns"][column]])

    def row(self, source):
        return {column: self.cell(source, column) for column in self.sources[source]["columns"]}

    def files(self, count):
        files = {}
        for _ in range(count):
            source = (
                self.favourite if self.state.deliveries and self.chance(0.3) else self.random.choice(list(self.sources))
            )
            known = [one for one in (self.state.deliveries | files).values() if one.source == source]
            files |= {file.name: file for file in self.arrival(source, known)}
        return tuple(files.values())

    def arrival(self, source, known):
        choose = self.random.choice
        if known and self.chance(0.07):
            return [choose(known)._replace(part=choose(["", "_again"]))]
        if (gone := [one for one in self.withdrawn if one.source == source]) and self.chance(0.1):
            return [choose(gone)]
        latest = max((one.stamp for one in known), default="")
        later = [stamp for stamp in sorted(STAMPS) if stamp > latest][: 2 if known else 6]
        stamp = choose(later if later and self.chance(self.habits["in order"]) else STAMPS)
        if known and self.chance(self.habits["correction"]):
            stamp = choose(known).stamp  # a correction, or another part
        columns = tuple(self.sources[source]["columns"])
        if self.sources[source]["mode"] == "snapshot":
            pieces = self.dump(source, stamp, known)
        else:
            pieces = {choose(["", "", "_b"]): self.batch(source, known)}
        if self.chance(self.habits["flaw"] / 3):
            columns = columns[::-1]
        separator = ";" if self.chance(self.habits["flaw"] / 4) else ","
        return [
            Delivery(source, stamp, part, columns, self.flawed(source, rows), separator)
            for part, rows in pieces.items()
        ]

    def dump(self, source, stamp, known):
        """The rows of a dump's parts: a few edits away from the dump before it."""
        key = self.key(source)
        like = max((one.stamp for one in known if one.stamp <= stamp), default=known[0].stamp if known else None)
        rows = [line.cells for one in known if one.stamp == like for line in one.lines]
        rows = [row for row in rows if BAD not in row.values() and None not in pick(row, key)]
        if not rows or self.chance(0.05):
            kind = str if self.sources[source]["columns"][key[0]] == "text" else int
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
        if self.chance(0.3):
            self.random.shuffle(rows)
        if self.chance(self.habits["parts"]):
            cut = self.random.randint(0, len(rows))
            return {"": rows[: cut + self.chance(0.3)], "_b": rows[cut:]}
        if like == stamp and self.chance(0.4):
            taken = {pick(line.cells, key) for one in known if one.stamp == stamp for line in one.lines}
            return {"_a": [row for row in rows if pick(row, key) not in taken or self.chance(0.1)]}
        return {"": rows}

    def batch(self, source, known):
        rows = [self.row(source) for _ in range(self.random.randint(0, 5))]
        if self.sources[source]["mode"] == "changes" or not (key := self.key(source)):
            return rows
        earlier = [line.cells for one in known for line in one.lines if None not in pick(line.cells, key)]
        rows += self.random.sample(earlier, 1) if earlier and self.chance(0.3) else []
        events = {pick(row, key): row for row in (*rows, *earlier)}
        return rows if self.chance(0.05) else [events[pick(row, key)] for row in rows]

    def flawed(self, source, rows):
        """The rows as lines, now and then with a duplicate, a bad value, a surplus cell or no key."""
        lines, key = [Line(row) for row in rows], self.key(source)
        for _ in range(2):
            if not lines or not self.chance(self.habits["flaw"]):
                continue
            place = self.random.randrange(len(lines))
            cells = lines[place].cells
            flaws = [Line(cells), Line(cells, is_ragged=True), Line(cells | dict.fromkeys(key[-1:]))]
            flaws += [Line(cells | {column: BAD}) for column in ("score", "amount") if column in cells] * 2
            flaw = self.random.choice(flaws)
            if flaw != lines[place] and self.chance(0.8):
                lines[place] = flaw
            else:
                lines.insert(self.random.randint(0, len(lines)), flaw)
        return tuple(lines)
