"""Adds up what a host's streams do from tick to tick."""

from typing import Literal, NamedTuple

from sluice.transports.contract import SMALL_FILE

_QUEUE_FACTOR, _QUEUE_SECONDS = 1.3, 0.005  # over the best round trip
_HEAVY_LOSS = 0.01  # a long path may lose less than this without being full
_STRAY_LOSSES = 2  # TCP also sends a packet again when an answer is only late


class Tick(NamedTuple):
    """What happened since the last one."""

    carried: float  # bytes
    streams: int  # that have work
    delay: float = 0.0  # the round trip that those bytes met
    packets: float = 0.0
    lost: float = 0.0
    saturated: bool = False  # the CPUs, the disk or a limit hold the batch back


class Backlog(NamedTuple):
    """Bytes that are known to wait, or to be on their way."""

    in_pieces: float
    in_files: float = 0.0  # that go in one request each
    file_size: float = 1.0  # the usual one of those
    together: int = 1  # how many of them a stream asks for at once

    @property
    def size(self) -> float:
        return self.in_pieces + self.in_files

    @property
    def kind(self) -> Literal["large", "medium", "small"]:
        """Of the files that make up most of it."""
        if self.in_pieces >= self.in_files:
            return "large"
        return "small" if self.file_size <= SMALL_FILE else "medium"


class Reading(NamedTuple):
    seconds: float
    rate: float
    streams: float
    is_congested: bool  # the link queues or drops packets, so it is full
    is_saturated: bool

    @property
    def each(self) -> float:
        return self.rate / max(self.streams, 1)


class Gauge:
    def __init__(self, now: float) -> None:
        self.began = self._last = now
        self._carried = self._delay = self._packets = self._lost = 0.0
        self._stream_seconds = self._saturated_seconds = 0.0

    def add(self, now: float, tick: Tick) -> None:
        seconds, self._last = now - self._last, now
        self._carried += tick.carried
        self._delay += tick.delay * tick.carried
        self._packets += tick.packets
        self._lost += tick.lost
        self._stream_seconds += tick.streams * seconds
        self._saturated_seconds += tick.saturated * seconds

    def read(self, round_trip: float) -> Reading:
        seconds = self._last - self.began
        queues = self._delay > (_QUEUE_FACTOR * round_trip + _QUEUE_SECONDS) * self._carried
        return Reading(
            seconds,
            self._carried / seconds,
            self._stream_seconds / seconds,
            queues or self._lost > _HEAVY_LOSS * self._packets + _STRAY_LOSSES,
            self._saturated_seconds > seconds / 2,
        )
