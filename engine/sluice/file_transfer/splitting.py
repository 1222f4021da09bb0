"""How large a piece is, and when a free stream takes over part of a slow one."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from sluice.schemes import MIB

_SMALLEST_PIECE = 2 * MIB
_LEAST_ROUND_TRIPS = 6  # that a piece should last, where streams are warm; splitting evens out the rest
_FIRST_LARGEST_PIECE = 64 * MIB
_PIECE_SECONDS, _PIECE_ROUND_TRIPS = 2.0, 100  # a stream idles for a round trip between pieces
_PAGE = 4096


class Running(NamedTuple):
    remaining: int
    moved: int
    age: float
    cold: bool = False  # its stream had yet to connect when it began


class Split(NamedTuple):
    slow: int  # the piece's place in the list
    keep: int  # how many more bytes it keeps
    seconds: float  # that it would need alone


def piece_size(remaining: int, streams: float, rate: float, round_trip: float) -> int:
    """An even share of what is left, but no more than a stream moves in a few seconds."""
    largest = max(rate * max(_PIECE_SECONDS, _PIECE_ROUND_TRIPS * round_trip), _FIRST_LARGEST_PIECE)
    smallest = max(rate * _LEAST_ROUND_TRIPS * round_trip, _SMALLEST_PIECE)
    size = int(max(min(remaining / streams, largest), smallest))
    return size + -size % _PAGE


def plan_split(pieces: Sequence[Running], free_rate: float, round_trip: float) -> Split | None:
    """Split the piece that would end last, so that it and a free stream end together."""
    warm_up = 0.1 + 12 * round_trip  # handshakes and slow start: until then, a piece's rate says little
    measured = [piece.moved / piece.age for piece in pieces if piece.age > warm_up and piece.moved]
    typical = max(statistics.median(measured) if measured else 0.0, free_rate)
    if not typical or not pieces:
        return None
    rates = [piece.moved / piece.age if piece.age > warm_up else typical for piece in pieces]
    delays = [max(warm_up - piece.age, 0.0) if piece.cold else 0.0 for piece in pieces]
    seconds = [
        delay + piece.remaining / max(rate, 1e-3)
        for piece, rate, delay in zip(pieces, rates, delays, strict=True)
    ]
    index = max(range(len(pieces)), key=seconds.__getitem__)
    setup = 0.02 + 2 * round_trip
    if seconds[index] < 3 * setup:
        return None
    remaining, slow = pieces[index].remaining, rates[index]
    keep = max(int((remaining + (setup - delays[index]) * typical) * slow / (slow + typical)), 0)
    if slow < typical / 20:  # not worth waiting for at all
        keep = 0
    return Split(index, keep, seconds[index]) if keep < remaining else None
