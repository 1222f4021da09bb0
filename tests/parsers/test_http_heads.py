"""The tidying of an answer's head, and the expiry of a signed URL."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluice.bounds import MAX_HEAD_BYTES
from sluice.network.signatures import seconds_left
from sluice.transports.http.heads import CONTINUE, Head
from tests.parsers.inputs import seeded

SLOPPY = (
    b"\r\nHTTP/1.1 100 Go\r\nConnection: Close\r\n\r\nHTTP/1.1 103 Hints\r\n\r\n"
    b"HTTP/1.1 200\nContent-Length : 4, 4\nBad Name: 1\nETag: a\r\n b\x01\r\nno colon\n\n"
)
TIDY = CONTINUE + b"HTTP/1.1 200 \r\nETag: a b \r\nContent-Length: 4\r\n\r\n"


@seeded
@given(st.lists(st.integers(0, len(SLOPPY) + 4)), st.binary(min_size=4, max_size=4))
def test_a_head_is_tidied_wherever_it_is_split_and_the_body_is_left_alone(cuts, body):
    head, data, ends = Head(asks_for_body=True), SLOPPY + body, [0, *sorted(cuts), None]
    assert b"".join(head.feed(data[start:end]) for start, end in itertools.pairwise(ends)) == TIDY + body
    assert head.body_bytes == 4


def test_chunks_overrule_a_length():
    fed = Head(True).feed(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: Chunked\r\n\r\n")
    assert fed == b"HTTP/1.1 200 \r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    "data", [b"SSH-2.0-", b"HTTP/1.1 OK\r\n\r\n", b"HTTP/1.1 200 " + bytes(MAX_HEAD_BYTES)], ids=len
)
def test_what_is_no_head_is_refused_at_once(data):
    assert Head(True).feed(data).startswith(b"not HTTP")


@pytest.mark.parametrize(
    ("query", "left"),
    [
        ("X-Amz-Date=20200913T122640Z&X-Amz-Expires=3600", 3500),
        ("x-goog-expires=60", 60),
        ("Expires=1600000200&Signature=a", 100),
        ("sv=1&se=2020-09-13T12%3A30%3A00Z", 100),
        ("temp_url_expires=1600000101", 1),
        *((query, None) for query in ("Expires=5", "Expires=soon", "se=2020-13-13T12:30Z", "purse=1", "")),
    ],
)
def test_a_signatures_end_is_read_by_the_servers_clock(query, left):
    assert seconds_left(query, now=1_600_000_100) == left
