import random
import zlib

import crc32c
import pytest

from sluice.file_transfer.spans import Spans
from sluice.file_transfer.splitting import Running, piece_size, plan_split
from sluice.storage.pieces import OpenFile, Piece
from tests.support.files import MIB

SUMS = {"crc32c": crc32c.crc32c, "adler32": zlib.adler32}


@pytest.mark.parametrize("algorithm", SUMS)
@pytest.mark.parametrize("seed", range(25))
def test_pieces_that_are_cut_and_shortened_at_random_cover_the_file_once_and_give_its_sum(seed, algorithm):
    rng = random.Random(seed)
    data = rng.randbytes(rng.choice([0, 1, 100, 70_000]))
    spans, written = Spans(len(data)), bytearray(len(data))
    spans.algorithm = algorithm
    while not spans.complete:
        if (gap := spans.first_gap()) and len(spans.running) < 6 and rng.random() < 0.5:
            end = rng.choice([gap[1], rng.randint(gap[0] + 1, gap[1])])
            spans.running.append(Piece(OpenFile("", "", 0, -1, 0), gap[0], end, [algorithm]))
        elif spans.running:
            piece = rng.choice(spans.running)
            piece.shorten(rng.choice([piece.end, rng.randint(0, piece.end)]))
            reached = rng.choice([piece.end, rng.randint(piece.position, piece.end)])
            assert not written.count(1, piece.position, reached)
            written[piece.position : reached] = b"\1" * (reached - piece.position)
            piece.position = reached
            piece.sums[algorithm] = SUMS[algorithm](data[piece.start : piece.position])
            if rng.random() < 0.5:
                spans.finish(piece)
        assert spans.moved == written.count(1)
        assert spans.prefix() == (written + b"\0").index(0)
    assert written == b"\1" * len(data)
    assert spans.whole_sums() == {algorithm: SUMS[algorithm](data)}


def test_a_file_is_shared_evenly_but_a_huge_one_in_pieces_of_seconds():
    assert piece_size(512 * MIB, 16, 0, 0.05) == 32 * MIB
    assert piece_size(500_000 * MIB, 16, 100 * MIB, 0.001) == 200 * MIB


def test_a_free_stream_takes_about_half_of_the_piece_that_would_end_last():
    pieces = [Running(10 * MIB, 100 * MIB, 10.0), Running(100 * MIB, 100 * MIB, 10.0)]
    split = plan_split(pieces, 10 * MIB, 0.01)
    assert split.slow == 1
    assert 50 * MIB < split.keep < 52 * MIB


def test_a_crawling_piece_loses_all_that_is_left():
    assert plan_split([Running(MIB, 1000, 10.0)], 10 * MIB, 0.01).keep == 0


def test_the_last_bytes_do_not_wait_for_a_stream_that_is_still_connecting():
    assert plan_split([Running(2 * MIB, 0, 0.2, cold=True)], 50 * MIB, 0.15).keep == 0


def test_a_piece_that_is_nearly_done_or_only_just_started_is_not_taken_for_slow():
    assert plan_split([Running(MIB, 100 * MIB, 2.0)], 50 * MIB, 0.05) is None
    assert plan_split([Running(2 * MIB, 0, 0.2)], 50 * MIB, 0.05) is None
