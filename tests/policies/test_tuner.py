"""The tuner's single decisions. test_crowds.py has its whole course."""

import pytest

from sluice.hosts.gauge import Backlog, Tick
from sluice.hosts.tuner import Tuner
from sluice.schemes import SCHEMES

ENDLESS = 1e15


def tuner_at(round_trip, fixed=None, limit=None, interfaces=1):
    tuner = Tuner(SCHEMES["https"], fixed, most=128, interfaces=interfaces, limit=limit)
    tuner.connected(round_trip)
    return tuner


def run(tuner, rate_of, seconds, backlog=ENDLESS, **signs):
    """Feed the tuner a link whose throughput depends on the streams. Returns the streams at each tick."""
    counts = []
    for tick in range(1, int(seconds * 20)):
        counts.append(streams := min(tuner.bulk, tuner.total))
        carried = rate_of(streams) / 20
        tuner.observe(
            tick / 20, Tick(carried, streams, packets=1000, **signs), Backlog(backlog), is_warm=True
        )
    return counts


def slow_start(tuner, growth, backlog=ENDLESS, **signs):
    for turn in range(7):
        tick = Tick(14_600 * growth**turn, 1, packets=100, **signs)
        tuner.observe((turn + 1) * tuner.round_trip, tick, Backlog(backlog), is_warm=False)
    return tuner


def test_it_starts_with_one_stream_for_each_card():
    assert [tuner_at(0.15, interfaces=count).bulk for count in (1, 4)] == [1, 4]


def test_an_unhindered_slow_start_earns_more_streams_the_longer_the_link():
    assert 1 < slow_start(tuner_at(0.03), 2).bulk < slow_start(tuner_at(0.15), 2).bulk


@pytest.mark.parametrize("hindrance", [{"growth": 1.2}, {"delay": 0.1}, {"lost": 5}, {"backlog": 2e7}])
def test_a_hindered_start_or_a_short_file_earns_none(hindrance):
    assert slow_start(tuner_at(0.05), **{"growth": 2} | hindrance).bulk == 1


def test_work_that_cannot_be_cut_short_waits_for_a_full_window():
    tuner = slow_start(tuner_at(0.05), 2)
    assert tuner.sure == 1
    tuner.observe(0.4, Tick(3e6, 1), Backlog(ENDLESS), is_warm=False)
    assert tuner.sure == 3


def test_streams_are_added_until_they_no_longer_help():
    counts = run(tuner_at(0.001), lambda streams: min(streams, 20) * 2e7, 25)
    assert 20 <= counts[-1] <= 24
    assert max(counts) <= 48


def test_streams_that_gain_nothing_are_given_back_and_tried_ever_more_rarely():
    counts = run(tuner_at(0.001), lambda streams: 1e8, 600)
    tries = [tick for tick in range(1, len(counts)) if counts[tick] > counts[tick - 1]]
    assert 4 <= len(tries) <= 8 and tries[-1] - tries[-2] > tries[1] - tries[0]
    assert max(counts) == 2 and counts.count(1) > 0.98 * len(counts)


@pytest.mark.parametrize("sign", [{"saturated": True}, {"delay": 0.2}, {"lost": 50}])
def test_none_are_added_while_the_cpu_a_limit_or_the_link_is_full(sign):
    assert set(run(tuner_at(0.05), lambda streams: streams * 1e6, 60, **sign)) == {1}


def test_a_crowded_server_gets_fewer_streams_and_more_again_later():
    tuner = slow_start(tuner_at(0.05), 2)
    first = tuner.bulk
    tuner.crowded(3, now=0)
    counts = run(tuner, lambda streams: streams * 6e7, 120)
    assert max(counts[: 20 * 20]) == 3
    assert counts[-1] >= first


def test_a_fixed_number_stays():
    assert set(run(tuner_at(0.05, fixed=5), lambda streams: streams * 1e6, 30, delay=0.2)) == {5}


def test_a_low_limit_needs_few_streams():
    assert slow_start(tuner_at(0.05, limit=1e6), 2).bulk <= 2


def test_small_files_get_a_few_streams_unless_the_link_is_full():
    tuner = tuner_at(0.05)
    assert tuner.light(small_files=True) == 6
    run(tuner, lambda streams: 1e6, 5, backlog=1e6, delay=0.2)
    assert tuner.light(small_files=True) == 1


def test_a_standstill_on_a_full_link_is_no_reason_for_another_stream():
    tuner = tuner_at(0.05)
    for tick in range(1, 2000):
        seen = Tick(5000, 1, packets=4, lost=1) if tick // 100 % 2 == 0 else Tick(0, 1)
        tuner.observe(tick / 20, seen, Backlog(ENDLESS), is_warm=True)
        assert tuner.bulk == 1
