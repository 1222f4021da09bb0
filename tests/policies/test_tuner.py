from sluice.hosts.tuner import Tuner
from sluice.schemes import SCHEMES


def tuner_at(round_trip, fixed=None, limit=None, interfaces=1):
    tuner = Tuner(SCHEMES["https"], fixed, most=128, interfaces=interfaces, limit=limit)
    tuner.connected(round_trip)
    return tuner


def run(tuner, rate_of, seconds, saturated=False, each_tick=lambda: None):
    """Feed the tuner a link whose throughput depends on the streams. Returns the streams at each tick."""
    work, counts = 0.0, []
    for tick in range(1, seconds * 20):
        counts.append(min(tuner.bulk, tuner.total))
        work += rate_of(counts[-1]) / 20
        each_tick()
        tuner.observe(tick / 20, work, wanting=True, saturated=saturated)
    return counts


def test_a_longer_round_trip_starts_with_more_streams():
    near, middle, far = (tuner_at(seconds) for seconds in (0.0002, 0.03, 0.15))
    assert near.bulk < middle.bulk < far.bulk
    assert near.light < middle.light < far.light


def test_streams_are_added_until_they_no_longer_help():
    counts = run(tuner_at(0.001), lambda streams: min(streams, 20) * 1e6, 25)
    assert 20 <= counts[-1] <= 32
    assert max(counts) <= 48


def test_streams_that_gain_nothing_are_given_back():
    counts = run(tuner_at(0.001), lambda streams: 1e8, 20)
    assert counts[-1] <= counts[0]


def test_none_are_added_while_the_cpu_or_a_limit_holds_us_back():
    assert len(set(run(tuner_at(0.001), lambda streams: streams * 1e6, 20, saturated=True))) == 1


def test_on_a_full_link_more_streams_are_not_used_to_push_others_out():
    tuner = tuner_at(0.05)
    counts = run(tuner, lambda streams: streams * 1e6, 60, each_tick=lambda: tuner.connected(0.2))
    assert counts[-1] <= counts[0]


def test_a_crowded_server_gets_fewer_streams_and_more_again_later():
    tuner = tuner_at(0.05)
    first = tuner.bulk
    tuner.crowded(3, now=0)
    counts = run(tuner, lambda streams: streams * 1e6, 120)
    assert max(counts[: 20 * 20]) == 3
    assert counts[-1] >= first


def test_a_fixed_number_stays():
    assert set(run(tuner_at(0.05, fixed=5), lambda streams: streams * 1e6, 30)) == {5}


def test_a_low_limit_needs_few_streams_but_every_card_gets_some():
    assert tuner_at(0.05, limit=1e6).bulk == 2
    assert tuner_at(0.0002, interfaces=4).bulk >= 4
