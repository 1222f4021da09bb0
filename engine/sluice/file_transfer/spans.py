"""Which bytes of a file are done, in motion or still to be asked for."""

import bisect
from collections.abc import Iterable

from sluice.storage.checksums import EMPTY_SUMS, join_sums
from sluice.storage.journal import Span
from sluice.storage.pieces import Piece


class Spans:
    """Only what is done and what is running are recorded. The gaps follow from those."""

    __slots__ = ("algorithm", "done", "running", "size")

    def __init__(self, size: int) -> None:
        self.size = size
        self.algorithm: str | None = None  # of the sums that pieces carry
        self.done: list[Span] = []
        self.running: list[Piece] = []

    def restore(self, done: Iterable[Span]) -> None:
        for span in done:
            self._add(span)

    @property
    def moved(self) -> int:
        return sum(span.end - span.start for span in self.done) + sum(
            piece.position - piece.start for piece in self.running
        )

    @property
    def complete(self) -> bool:
        return not self.running and self.prefix() >= self.size

    def first_gap(self) -> tuple[int, int] | None:
        position = 0
        taken_spans: list[Span | Piece] = [*self.done, *self.running]
        for start, end in sorted((taken.start, taken.end) for taken in taken_spans):
            if start > position and end > start:
                return position, start
            position = max(position, end) if start <= position else position
        return (position, self.size) if position < self.size else None

    def finish(self, piece: Piece) -> None:
        """Keep what the piece moved. The rest of it is a gap again."""
        self.running.remove(piece)
        self._add(self._span_of(piece))

    def prefix(self) -> int:
        """Every byte before this offset is in place."""
        position = 0
        for span in self.snapshot():
            if span.start > position:
                break
            position = span.end
        return position

    def snapshot(self) -> list[Span]:
        """What is in the file, which is less than has `moved` while buffers wait for the disk."""
        moving = [span for span in map(self._span_of, self.running) if span.end > span.start]
        return sorted(self.done + moving) if moving else self.done.copy()

    def whole_sums(self) -> dict[str, int]:
        """The sum of a complete file, by its algorithm, if every piece carried one."""
        if not self.algorithm:
            return {}
        value = self.done[0].sum if self.done else EMPTY_SUMS[self.algorithm]
        return {} if value is None else {self.algorithm: value}

    def _span_of(self, piece: Piece) -> Span:
        position, sums = piece.written or (piece.position, piece.sums)
        return Span(piece.start, position, sums.get(self.algorithm or ""))

    def _add(self, span: Span) -> None:
        if span.end == span.start:
            return
        index = bisect.bisect(self.done, span.start, key=lambda done: done.start)
        if index < len(self.done) and self.done[index].start == span.end:
            span = self._join(span, self.done.pop(index))
        if index and self.done[index - 1].end == span.start:
            index -= 1
            span = self._join(self.done.pop(index), span)
        self.done.insert(index, span)

    def _join(self, first: Span, second: Span) -> Span:
        if not self.algorithm or first.sum is None or second.sum is None:
            return Span(first.start, second.end)
        joined = join_sums(self.algorithm, first.sum, second.sum, second.end - second.start)
        return Span(first.start, second.end, joined)
