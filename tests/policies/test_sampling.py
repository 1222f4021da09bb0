"""Where a file is compared with its source."""

import random

import pytest

from sluice.file_transfer.sampling import choose_blocks
from sluice.storage.journal import Span
from tests.support.files import KIB, MIB


@pytest.mark.parametrize("size", [128 * KIB, MIB + 1, 2**30, 2**40])
def test_the_blocks_take_in_both_ends_and_little_else_and_vary(size):
    draws = [choose_blocks([Span(0, size)], random.Random(seed)) for seed in range(20)]
    for blocks in draws:
        assert (blocks[0].start, blocks[-1].end) == (0, size)
        assert sum(block.end - block.start for block in blocks) <= min(size // 128, 128 * KIB)
    assert len({tuple(blocks) for blocks in draws}) > 15


@pytest.mark.parametrize("seed", range(20))
def test_no_block_reaches_into_a_gap(seed):
    chance = random.Random(seed)
    edges = sorted(chance.sample(range(10 ** chance.randint(2, 9)), 8))
    spans = [Span(*pair) for pair in zip(edges[::2], edges[1::2], strict=True)]
    blocks = choose_blocks(spans, chance)
    assert blocks
    assert all(any(span.start <= start < end <= span.end for span in spans) for start, end, _ in blocks)
