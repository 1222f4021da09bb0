"""How many bytes one connection asks for ahead of their arrival."""

import asyncio
from collections import deque

from sluice.schemes import MIB

_SMALLEST, _LARGEST = MIB // 2, 8 * MIB
_FOR_FIRST_READS = 2 * MIB  # at least, so that small files need not wait for the window to grow
_TOLERATED_WAIT = 0.01


class Window:
    """It grows while answers come promptly, and shrinks while they queue.

    What TCP cannot carry yet piles up in sshd, which copies its whole buffer each time that grows. With a
    fixed window large enough for a long link, that cost the server more than the cipher did.
    """

    def __init__(self, fixed: int | None, round_trip: float) -> None:
        self.size = fixed or _SMALLEST
        self.ceiling = 2 * (fixed or _LARGEST)  # for the ssh channel, which is topped up when half is used
        self._fixed = bool(fixed)
        self._prompt = 1.6 * round_trip + _TOLERATED_WAIT
        # On a long link the queue may be others', who would take all that we gave up.
        self._least = _FOR_FIRST_READS if round_trip > _TOLERATED_WAIT else _SMALLEST
        self._held: dict[object, int] = {}
        self._in_flight = 0
        self._usual_answer = 64 * 1024
        self._waiting: deque[tuple[object, asyncio.Future[None]]] = deque()

    async def admit(self, file: object) -> None:
        """Wait for space for a file's first read, whose size is not known. `hold` must follow."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiting.append((file, waiter))
        self._let_in()
        await waiter

    def _let_in(self) -> None:
        while self._waiting and self._in_flight < max(self.size, _FOR_FIRST_READS):
            file, waiter = self._waiting.popleft()
            if not waiter.cancelled():
                self._held[file] = self._usual_answer
                self._in_flight += self._usual_answer
                waiter.set_result(None)

    def hold(self, file: object, size: int) -> bool:
        """Note what one file has in flight. Returns whether the connection may ask for more."""
        self._in_flight += size - self._held.pop(file, 0)
        if size:
            self._held[file] = size
        self._let_in()
        return self._in_flight < self.size

    def answered(self, size: int, seconds: float, was_full: bool) -> None:
        self._usual_answer += (size - self._usual_answer) // 8
        if self._fixed:
            return
        if seconds > self._prompt and self.size >= self._least:
            self.size = max(self.size - size // 4, self._least)
        elif was_full:
            self.size = min(self.size + size, _LARGEST)
