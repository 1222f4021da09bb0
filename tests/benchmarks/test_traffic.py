import pytest

from benchmarks.traffic import Trace, shares


def trace(*spells):
    """From spells of (seconds, bytes a second), read 50 times a second."""
    made = Trace()
    for seconds, rate in spells:
        for _ in range(round(seconds * 50)):
            made.add(made.times[-1] + 0.02, made.totals[-1] + rate * 0.02)
    return made


def test_start_up_and_shut_down_do_not_count_against_the_rate():
    figures = trace((2, 0), (1, 100), (8, 1e6), (1, 100)).figures()
    assert figures == pytest.approx({"rate": 1e6, "slowest_second": 1e6, "fastest_second": 1e6})


def test_a_burst_in_the_first_second_counts_only_overall():
    figures = trace((0.5, 3e6), (7.5, 1e6)).figures()
    assert figures["fastest_second"] == pytest.approx(1e6)
    assert figures["rate"] == pytest.approx(9e6 / 8, rel=0.01)


def test_a_bad_second_is_found_wherever_it_starts():
    figures = trace((3.5, 1e6), (1, 5e5), (2, 1e6), (0.5, 2e6), (2, 1e6)).figures()
    assert (figures["slowest_second"], figures["fastest_second"]) == pytest.approx((5e5, 1.5e6))


def test_a_share_that_does_not_come_back_shows_after_the_fault():
    assert trace((4, 8e6), (6, 7e6)).figures(fault_time=4)["rate_after_fault"] == pytest.approx(7e6)


def test_a_short_or_empty_trace_claims_nothing_that_it_did_not_see():
    assert set(trace((1.5, 1e6)).figures(fault_time=1)) == {"rate"}
    assert trace((1, 0)).figures() == {}


def test_a_flows_share_counts_from_ten_seconds_on():
    flow = trace((10, 1e5), (6, 6e5), (5, 2e5), (9, 6e5))
    assert shares(flow, trace((30, 1e6))) == pytest.approx({"other_share": 0.5, "other_worst_share": 0.2})


def test_a_job_that_ends_early_yields_no_share():
    assert shares(trace((14, 5e5)), trace((14, 1e6))) == {}
