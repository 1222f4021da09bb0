"""How much of a stream one small request takes, going by the files that the host has served."""

from collections.abc import Callable

from sluice.schemes import MIB, Scheme
from sluice.transports.contract import SMALL_FILE

LARGEST_LIGHT = 4 * MIB  # a file's first piece; a file up to this size is never split
CAPACITY = 2 * LARGEST_LIGHT  # a request with this load has its stream to itself
_FIRST_GUESS = MIB // 2  # of a size, so that one stream does not take all the files before any has answered
_SIZES_REMEMBERED = 32
_BURST_BYTES = GROUP_BYTES = 2 * MIB
_MOST_IN_A_GROUP = 128
_LATELY_SECONDS = 5.0


class Loads:
    def __init__(self, traits: Scheme, clock: Callable[[], float]) -> None:
        self.usual_size = 0  # of recent first pieces, which stands in for a size that is not known
        self.multiplexes = traits.requests_per_stream > 1 and not traits.pipelines
        self.pipelines = traits.pipelines
        self._most = traits.requests_per_stream
        self._depth = 0.0  # requests to pipeline on one stream, once the server has served one
        self._clock = clock
        self._sizes_seen = 0
        self._are_small = False
        self._were_small_at = float("-inf")

    @property
    def is_guessing(self) -> bool:
        return not self._sizes_seen

    @property
    def were_small_lately(self) -> bool:
        """With files of mixed sizes, the number of streams must not swing from one to the next."""
        return self._are_small or self._clock() < self._were_small_at + _LATELY_SECONDS

    @property
    def together(self) -> int:
        """Files of the usual size that one stream can ask for at once."""
        return self._most if self.multiplexes or (self.pipelines and self._are_small) else 1

    @property
    def suit_groups(self) -> bool:
        return self._are_small and self._depth >= self._most and (self.multiplexes or self.pipelines)

    @property
    def group_size(self) -> int:
        """Files of the usual size for one call, which has the load of GROUP_BYTES."""
        least = CAPACITY // self._most if self.multiplexes else GROUP_BYTES // _MOST_IN_A_GROUP
        return GROUP_BYTES // max(self.usual_size, least)

    def learn_size(self, size: int) -> None:
        if self._are_small:
            self._were_small_at = self._clock()
        self._sizes_seen = min(self._sizes_seen + 1, _SIZES_REMEMBERED)
        self.usual_size += (min(size, LARGEST_LIGHT) - self.usual_size) // self._sizes_seen
        self._are_small = self.usual_size <= SMALL_FILE

    def served(self) -> None:
        self._depth = min(self._depth + 1 / self._depth, self._most) if self._depth else self._most

    def slow_down(self) -> None:
        """A busy server gets one request at a time on a stream, and one more after each round it serves."""
        self._depth = 1.0

    def of(self, size: int | None, alone: bool) -> int:
        """`alone` keeps it out of a pipeline."""
        if size is None:
            size = _FIRST_GUESS if self.is_guessing else self.usual_size
        if self.multiplexes:
            return min(max(size, CAPACITY // self._most), LARGEST_LIGHT)
        if alone or not (self.pipelines and self._are_small) or self._depth < 2 or size > SMALL_FILE:
            return CAPACITY
        return max(size * CAPACITY // _BURST_BYTES, CAPACITY // int(self._depth))
