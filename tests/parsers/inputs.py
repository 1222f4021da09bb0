"""What the property tests of the parsers share.

They draw the same few examples in every run. SLUICE_TEST_EXAMPLES=N draws N fresh ones for each property.
"""

import itertools
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

_EXAMPLES = int(os.environ.get("SLUICE_TEST_EXAMPLES", 0))

seeded = settings(
    max_examples=_EXAMPLES or 60,
    derandomize=not _EXAMPLES,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)

MAX_SIZE = 10**18 - 1
LAST_SECOND = 253402300799  # of the year 9999

cuts = st.lists(st.integers(1, 16) | st.integers(1, 300), min_size=1, max_size=6)


def cut(data, sizes):
    """`data` in chunks of these sizes, over and over."""
    chunks, start, sizes = [], 0, itertools.cycle(sizes)
    while start < len(data):
        chunks.append(data[start : start + next(sizes)])
        start += len(chunks[-1])
    return chunks


def names(*awkward):
    """Any name that a directory can hold, often with these bytes in it."""
    parts = st.lists(st.binary(min_size=1, max_size=6) | st.sampled_from(awkward), min_size=1, max_size=4)
    joined = parts.map(lambda parts: b"".join(parts).replace(b"/", b"_").replace(b"\0", b"_"))
    return joined.filter(lambda name: name not in (b".", b".."))


def damaged(samples, *insertions):
    """Samples with a few runs of bytes replaced. These get further into a parser than noise does."""

    def apply(data, edits):
        for place, removed, inserted in edits:
            place %= len(data) + 1
            data = data[:place] + inserted + data[place + removed :]
        return data

    inserted = st.binary(max_size=4) | st.sampled_from([b"", *insertions])
    edits = st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 4), inserted), max_size=3)
    return st.builds(apply, samples, edits)


def _field(usual):
    return st.just(usual) | st.sampled_from(["", "0", "-1", "99", "10000", "9" * 20, "9" * 400, "x"])


odd_dates = st.text(max_size=30) | st.builds(
    "Sun, {} Nov {} {}:{}:{} {}".format, *map(_field, ["06", "1994", "08", "49", "37", "GMT"])
)
