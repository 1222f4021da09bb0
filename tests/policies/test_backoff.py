import random

import pytest

from sluice import Kind, TransferError
from sluice.bounds import MAX_RETRY_AFTER
from sluice.config.schema import Retry
from sluice.hosts.backoff import Backoff, GaveUp

AWAY = TransferError(Kind.CONTACT, "away", passing=True)
BUSY = TransferError(Kind.BUSY, "busy", passing=True)


def delays_until_given_up(backoff, error=AWAY):
    delays = []
    with pytest.raises(GaveUp, match=f"{error}; gave up after"):
        while len(delays) < 1000:
            now = sum(delays)
            delays.append(backoff.failed(error, now, now))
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
def test_retry_after_is_obeyed_up_to_a_limit_and_a_crowd_does_not_return_together(asked, waited):
    busy = TransferError(Kind.BUSY, "busy", passing=True, retry_after=asked)
    delays = [Backoff(Retry(), patient=False).failed(busy, 0, 0) for _ in range(200)]
    assert waited <= min(delays) < 1.25 * waited < max(delays) < 1.6 * waited


def test_a_queue_uses_no_attempt():
    backoff = Backoff(Retry(attempts=2), patient=False)
    for now in range(100):
        backoff.failed(BUSY, now, now)
    assert backoff.failed(AWAY, 100, 100) < 1


@pytest.mark.parametrize(("patient", "seconds"), [(False, 600), (True, 3600)])
def test_a_queue_is_waited_out_for_the_longer_patience(patient, seconds):
    delays = delays_until_given_up(Backoff(Retry(busy_patience=600), patient), BUSY)
    assert seconds <= sum(delays) < seconds + 45
    assert min(delays[4:]) >= 15


def test_without_patience_a_busy_answer_is_a_failure_like_another():
    assert len(delays_until_given_up(Backoff(Retry(busy_patience=0), patient=False), BUSY)) == 7


def test_hours_behind_the_batchs_other_files_are_no_part_of_a_files_patience():
    backoff = Backoff(Retry(), patient=False)
    assert all(backoff.failed(BUSY, hour * 3600, hour * 3600) < 46 for hour in range(10))
