import random

import pytest

from sluice import Kind, TransferError
from sluice.bounds import MAX_RETRY_AFTER
from sluice.config.schema import Retry
from sluice.hosts.backoff import Backoff, GaveUp

AWAY = TransferError(Kind.CONTACT, "away", passing=True)


def delays_until_given_up(backoff):
    delays = []
    with pytest.raises(GaveUp, match="away; gave up after"):
        while len(delays) < 1000:
            now = sum(delays)
            delays.append(backoff.failed(AWAY, now, now))
    return delays


def test_the_default_attempts_outlast_a_minute_with_the_shortest_jitter(monkeypatch):
    monkeypatch.setattr(random, "uniform", min)
    delays = delays_until_given_up(Backoff(Retry(), patient=False))
    assert len(delays) == 7
    assert sum(delays) > 60


def test_two_jobs_do_not_retry_in_step():
    assert len({Backoff(Retry(), patient=False).failed(AWAY, 0, 0) for _ in range(20)}) > 1


def test_a_patient_upload_waits_for_its_patience_and_little_longer():
    assert 3600 <= sum(delays_until_given_up(Backoff(Retry(), patient=True))) < 3640


def test_streams_that_fail_together_use_up_one_attempt():
    backoff = Backoff(Retry(attempts=2), patient=False)
    for stream in range(16):
        backoff.failed(AWAY, began=0, now=1 + stream / 100)
    with pytest.raises(GaveUp):
        backoff.failed(AWAY, began=2, now=3)


def test_progress_gives_back_every_attempt():
    backoff = Backoff(Retry(attempts=2), patient=False)
    for now in range(50):
        assert backoff.failed(AWAY, now, now) < 1
        backoff.progressed()


def test_a_permanent_failure_is_not_tried_again():
    with pytest.raises(TransferError, match=r"^gone$"):
        Backoff(Retry(), patient=True).failed(TransferError(Kind.NOT_FOUND, "gone"), 0, 0)


@pytest.mark.parametrize(("asked", "waited"), [(20, 20), (10**9, MAX_RETRY_AFTER)])
def test_retry_after_is_obeyed_up_to_a_limit(asked, waited):
    busy = TransferError(Kind.BUSY, "busy", passing=True, retry_after=asked)
    assert Backoff(Retry(), patient=False).failed(busy, 0, 0) == waited
