import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from sluice.config.units import (
    format_duration,
    format_rate,
    format_size,
    parse_duration,
    parse_rate,
    parse_size,
)


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        ("10G", 10 * 2**30),
        ("1.5GiB", 3 * 2**29),
        ("500 GB", 500 * 10**9),
        ("500gb", 500 * 10**9),
        (" 8\N{NO-BREAK SPACE}mib ", 8 * 2**20),
        ("64Ki", 65536),
        ("2 terabytes", 2 * 10**12),
        (4096, 4096),
        (1e9, 10**9),
    ],
)
def test_sizes_are_read_as_people_write_them(typed, size):
    assert parse_size(typed) == size


@pytest.mark.parametrize(
    ("typed", "rate"),
    [
        ("400 MB/s", 400e6),
        ("400MBps", 400e6),
        ("400 MB", 400e6),
        ("400 MB / sec", 400e6),
        ("400 MB/S", 400e6),
        ("1 GiB/s", 2**30),
        ("1 gib/s", 2**30),
        ("10 Gbit/s", 1.25e9),
        ("10 GBit", 1.25e9),
        ("10Gbps", 1.25e9),
        ("10gbps", 1.25e9),
        ("1000Mb/s", 125e6),
        ("10 gigabits per second", 1.25e9),
        (5_000_000, 5e6),
    ],
)
def test_rates_keep_bits_and_bytes_apart(typed, rate):
    assert parse_rate(typed) == rate


@pytest.mark.parametrize("typed", ["10G", "10 G/s", "10 gb/s", "10 GBPS", "10Gb", "10 Gib/s", "400", 1000])
def test_a_rate_that_could_be_bits_or_bytes_is_refused_with_both_spellings(typed):
    with pytest.raises(ValueError, match=r'bits or bytes; write "\d+ \w+bit/s" or "\d+ \w+B/s"'):
        parse_rate(typed)


@pytest.mark.parametrize("typed", ["10 Gb", "10 Gbit"])
def test_bits_are_not_taken_for_a_size_in_bytes(typed):
    with pytest.raises(ValueError, match="bits or bytes"):
        parse_size(typed)


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("2m", 120), ("1h30m", 5400), ("1 Hour 30 min", 5400), ("500ms", 0.5), ("7 days", 604800), (2.5, 2.5)],
)
def test_durations_are_read_as_people_write_them(typed, seconds):
    assert parse_duration(typed) == seconds


@pytest.mark.parametrize("parse", [parse_size, parse_rate, parse_duration])
@pytest.mark.parametrize(
    "typed",
    ["", "fast", "-1 s", -5, True, [1], float("nan"), float("inf"), "1e999", "1,5 GB", "1 h 30", "1 000 MB"],
)
def test_nonsense_is_refused(parse, typed):
    with pytest.raises(ValueError):
        parse(typed)


def test_round_values_are_shown_as_they_were_written():
    assert [format_size(parse_size(text)) for text in ("64 MiB", "500 GB")] == ["64 MiB", "500 GB"]
    assert format_duration(5400) == "1 h 30 min"


@seed(1)
@given(st.integers(0, 10**17))
def test_what_is_shown_reads_back(number):
    assert parse_size(format_size(number)) == pytest.approx(number, rel=1e-3)
    assert parse_rate(format_rate(number)) == pytest.approx(number, rel=1e-3)
    assert parse_duration(format_duration(number % 10**9)) == number % 10**9
