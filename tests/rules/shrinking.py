"""Makes a failing list of steps smaller. Each try builds a warehouse, so the large cuts come first."""

import time
from dataclasses import replace

from rules.steps import Load


def without(items, place):
    return (*items[:place], *items[place + 1 :])


def smaller(steps):
    """The steps without one step, one file, or one line."""
    loads = [(place, step) for place, step in enumerate(steps) if isinstance(step, Load)]

    def with_files(place, files):
        return (*steps[:place], steps[place]._replace(files=files), *steps[place + 1 :])

    yield from (without(steps, place) for place in reversed(range(len(steps))))
    for place, load in loads:
        yield from (with_files(place, without(load.files, number)) for number in range(len(load.files)))
    for place, load in loads:
        for number, file in enumerate(load.files):
            for line in range(len(file.lines)):
                shorter = replace(file, lines=without(file.lines, line))
                yield with_files(place, (*load.files[:number], shorter, *load.files[number + 1 :]))


def shrunk(steps, fails, seconds):
    deadline, place = time.monotonic() + seconds, 0
    while time.monotonic() < deadline and place < len(candidates := list(smaller(steps))):
        if fails(candidates[place]):
            steps = candidates[place]
        else:
            place += 1
    return steps
