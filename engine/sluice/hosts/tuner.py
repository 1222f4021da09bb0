"""How many streams one host gets: a first guess from the round trip, then whatever the throughput rewards."""

import math

from sluice.schemes import Scheme

_LEAST_BULK, _MOST_FIRST_BULK = 4, 24
_LEAST_LIGHT, _MOST_FIRST_LIGHT = 8, 96
_FILES_A_SECOND = 2000  # what the first streams for small files are sized for
_TYPICAL_SMALL_FILE = 16 * 1024
_STEP = 1.5
_WORTHWHILE_GAIN, _TOLERABLE_LOSS = 1.1, 0.97
_REST_SECONDS = 30.0


class Tuner:
    """`bulk` streams may carry pieces of large files, and `light` ones small files; `total` bounds both."""

    def __init__(
        self, traits: Scheme, fixed: int | None, most: int, interfaces: int, limit: float | None
    ) -> None:
        self.round_trip = 0.0
        self._traits = traits
        self._fixed = fixed
        self._most = self.total = min(fixed or most, most)
        self._interfaces = interfaces
        self._limit = limit
        self._queueing = False
        self._scale = 1.0
        self._trial = 0  # +1 while trying more streams, -1 while trying fewer
        self._baseline = 0.0
        self._sample: tuple[float, float] | None = None
        self._rest_until = 0.0
        self._size()

    def connected(self, round_trip: float) -> None:
        """A handshake that takes far longer than the best one has waited in a queue: the link is full."""
        if not self.round_trip or round_trip < self.round_trip:
            self.round_trip = round_trip
            self._size()
        self._queueing = round_trip > 2 * self.round_trip + 0.01

    def crowded(self, streams: int, now: float) -> None:
        """The server refused a connection or asked for less."""
        self.total = max(min(self.total, streams), 1)
        self._rest(now)

    def start_afresh(self) -> None:
        """After an outage, what the server refused before says nothing."""
        self.total = self._most

    def observe(self, now: float, work: float, wanting: bool, saturated: bool) -> None:
        """`work` is a running total. `wanting`: all streams allowed are in use, and more work waits."""
        if not wanting or now < self._rest_until:
            self._sample = None
            return
        if not self._sample:
            self._sample = now, work
        elif now - self._sample[0] >= self._interval:
            rate = (work - self._sample[1]) / (now - self._sample[0])
            self._sample = None
            self._decide(rate, saturated, now)

    @property
    def in_flight(self) -> int:
        """Bytes that the streams move in one round trip, at best."""
        return int(min(self.bulk * self._traits.window, self._traits.top_rate * self.round_trip))

    @property
    def connection_cost(self) -> float:
        """Seconds of work that must be left for a new connection to make up for its start."""
        return 0.2 + 60 * self.round_trip

    @property
    def payback_seconds(self) -> float:
        """With less work left than this, new streams would only lengthen the tail."""
        return 4 * self._interval

    @property
    def _interval(self) -> float:
        return max(0.5, 12 * self.round_trip)

    def _decide(self, rate: float, saturated: bool, now: float) -> None:
        if self.total < self._most:
            self.total = min(math.ceil(self.total * _STEP), self._most)
            self._rest_until = now + 4 * self._interval
        elif self._fixed:
            return
        elif self._trial > 0 and (rate < self._baseline * _WORTHWHILE_GAIN or self._queueing):
            self._rescale(1 / _STEP)
            if self._queueing:
                self._try(-1, self._baseline, now)
            else:
                self._rest(now)
        elif self._trial < 0 and rate < self._baseline * _TOLERABLE_LOSS:
            self._rescale(_STEP)
            self._rest(now)
        elif self._trial < 0:
            self._try(-1, self._baseline, now)
        elif not saturated:
            self._try(+1, rate, now)
        else:
            self._trial = 0

    def _try(self, direction: int, baseline: float, now: float) -> None:
        if self.bulk >= self._most if direction > 0 else self.bulk <= self._interfaces:
            self._rest(now)
            return
        self._trial, self._baseline = direction, baseline
        self._rescale(_STEP**direction)
        self._rest_until = now + self._interval  # new streams need time to reach their speed

    def _rest(self, now: float) -> None:
        self._trial, self._rest_until = 0, now + _REST_SECONDS

    def _rescale(self, factor: float) -> None:
        self._scale *= factor
        self._size()

    def _size(self) -> None:
        if self._fixed:
            self.bulk = self.light = self._fixed
            return
        rate = min(self._traits.top_rate, 2 * (self._limit or math.inf))
        files = min(_FILES_A_SECOND, rate / _TYPICAL_SMALL_FILE)
        least = _LEAST_BULK if rate >= 1e8 else 2  # under a low limit, each stream's buffer is a burst
        bulk = min(max(rate * self.round_trip / self._traits.window, least), _MOST_FIRST_BULK)
        light = min(max(files * self.round_trip, _LEAST_LIGHT * least / _LEAST_BULK), _MOST_FIRST_LIGHT)
        self.bulk = max(math.ceil(max(bulk, 2 * self._interfaces) * self._scale - 1e-9), 1)
        self.light = self.bulk if self._traits.requests_per_stream > 1 else max(round(light * self._scale), 1)
