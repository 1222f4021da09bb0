"""Tries every combination of some settings' values beside the defaults."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from benchmarks import BenchmarkError
from benchmarks.model import Results, Scenario
from benchmarks.settings import to_toml
from benchmarks.targets import within

MOST_COMBINATIONS = 200


def expand(scenario: Scenario, grid: Mapping[str, Sequence[Any]]) -> Scenario:
    """The scenario with its first entry as it is, and again for each combination."""
    for key, values in grid.items():
        if not (isinstance(values, list) and values):
            raise BenchmarkError(f"a sweep gives each key a list of values to try, such as {key} = [4, 16]")
    if (count := math.prod(map(len, grid.values()))) > MOST_COMBINATIONS:
        raise BenchmarkError(
            f"{count} combinations are more than {MOST_COMBINATIONS}: sweep fewer keys at once"
        )
    plain = scenario.entries[0]
    variants = {}
    for combination in product(*grid.values()):
        chosen = dict(zip(grid, combination, strict=True))
        name = "; ".join(f"{key}={value}" for key, value in chosen.items())
        variants[name] = replace(plain, name=name, settings={**plain.settings, **chosen})
    return replace(scenario, entries=(plain, *variants.values()), targets=(within(1.1, *variants),))


def winner(scenario: Scenario, results: Results) -> str:
    """The fastest entry's own settings, as a config file."""
    plain = scenario.entries[0]
    timed = [(s, entry) for entry in scenario.entries if (s := results.median(scenario.name, entry.name))]
    if not timed:
        return f"# {scenario.name}: no trial succeeded\n"
    seconds, best = min(timed, key=lambda pair: pair[0])
    if best is plain:
        return f"# {scenario.name}: the defaults win, at {seconds:.2f} s\n"
    usual = results.median(scenario.name, plain.name)
    against = f", against {usual:.2f} s at the defaults" if usual else ""
    own = {key: value for key, value in best.settings.items() if plain.settings.get(key) != value}
    return f"# {scenario.name}: {seconds:.2f} s{against}\n{to_toml(own)}"
