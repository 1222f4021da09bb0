"""A redirect to another server, which has streams, limits and health of its own."""

from typing import NamedTuple

from sluice.urls import Url

type Cookies = tuple[tuple[str, tuple[str, ...]], ...]  # each URL that set some, and its headers


class Hop(NamedTuple):
    """A call returns this in place of its answer, if its first request is sent on to another origin.

    The same call, with the hop as one more argument, then goes on from there on a stream of that origin.
    """

    method: str
    asked: Url
    target: Url
    statuses: tuple[int, ...]  # of the redirects so far
    cookies: Cookies
    is_trusted: bool  # with our credentials
    is_late: bool = False  # it has waited so long for a stream that the target may have expired
