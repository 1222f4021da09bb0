"""When to try again, and when to give up."""

import random

from sluice.bounds import MAX_RETRY_AFTER
from sluice.config.schema import Retry
from sluice.errors import Kind, TransferError

# With the default 8 attempts, these waits add up to more than a minute, whatever the jitter.
_FIRST_DELAY, _GROWTH, _LONGEST_DELAY, _JITTER = 0.25, 3, 30.0, 0.25
_MOST_RESTARTS = {Kind.CHANGED: 3, Kind.CORRUPT: 1}


class GaveUp(TransferError):
    """A temporary failure that lasted through every attempt."""


class Backoff:
    """Counts failures in a row. Attempts that ran side by side count as one."""

    __slots__ = ("_counted_at", "_patient", "_retry", "_since", "failures", "resume_at")

    def __init__(self, retry: Retry, patient: bool) -> None:
        self._retry = retry
        self._patient = patient
        self.failures = 0
        self._since = self._counted_at = self.resume_at = float("-inf")

    def progressed(self) -> None:
        self.failures = 0

    def failed(self, error: TransferError, began: float, now: float) -> float:
        """Returns the seconds to wait, or raises if there is to be no further attempt."""
        if not error.passing or isinstance(error, GaveUp):
            raise error
        if began >= self._counted_at:
            self._since = self._since if self.failures else now
            self.failures += 1
            self._counted_at = now
            waited = now - self._since
            patience_left = self._retry.upload_patience - waited if self._patient else 0.0
            if self.failures >= self._retry.attempts and patience_left <= 0:
                raise give_up(error, f"gave up after {self.failures} attempts in {waited:.0f} s")
            delay = min(_FIRST_DELAY * _GROWTH ** min(self.failures - 1, 10), _LONGEST_DELAY)
            self.resume_at = now + delay * random.uniform(1 - _JITTER, 1 + _JITTER)
        if error.retry_after:
            self.resume_at = max(self.resume_at, now + min(error.retry_after, MAX_RETRY_AFTER))
        return max(self.resume_at - now, 0.0)


def needs_restart(error: TransferError) -> bool:
    """After a change or a mismatch, no call is worth repeating: the file must begin again."""
    return error.kind in _MOST_RESTARTS and not isinstance(error, GaveUp)


def check_restarts(error: TransferError, count: int) -> None:
    if count > _MOST_RESTARTS[error.kind]:
        advice = "; try again once nothing is writing to it" if error.kind is Kind.CHANGED else ""
        raise give_up(error, f"this happened {count} times{advice}")


def give_up(error: TransferError, how: str) -> GaveUp:
    final = GaveUp(error.kind, f"{error}; {how}")
    vars(final).update(vars(error), message=final.message, passing=True)
    return final
