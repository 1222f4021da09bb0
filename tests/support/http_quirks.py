"""What HTTP servers refuse or do oddly, as scripts for `ScriptedHttp`. curl_plugin copes with most.

Each is a function that returns a fresh script. A refusal takes its status, or None to cut the connection.
"""

import asyncio
import base64
import hashlib
import itertools
import time
from email.utils import formatdate

from tests.support import lies
from tests.support.scripted_http import Reply

STATUSES = (400, 401, 403, 404, 405, 406, 409, 412, 416, 422, 429, 500, 501, 502, 503, None)


def together(*scripts):
    """Scripts that may refuse come first, then those that alter an answer."""

    async def script(exchange):
        for step in scripts:
            await step(exchange)

    return script


def refusing(condition):
    def quirk(status):
        async def script(exchange):
            if not exchange.reply and condition(exchange):
                await _refuse(exchange, status)

        return script

    return quirk


async def _refuse(exchange, status):
    if status is None:
        exchange.cut(abruptly=True)
    exchange.reply = Reply(status, body=b"refused")


def _with_header(*names):
    return refusing(lambda exchange: any(name in exchange.headers for name in names))


def _with_method(*methods):
    return refusing(lambda exchange: exchange.method in methods)


def one_connection(status):
    """It takes a moment over each request, so that others overlap with it."""
    admitted = []

    async def script(exchange):
        admitted[:] = [other for other in admitted if other.is_connected]
        if admitted and admitted[0].connection != exchange.connection:
            await _refuse(exchange, status)
        else:
            admitted[:] = [exchange]
            await asyncio.sleep(0.01)

    return script


def one_request_for_each_ticket(status):
    used = set()

    async def script(exchange):
        if exchange.method == "GET" and "?" in exchange.target and not exchange.reply:
            if exchange.target in used:
                await _refuse(exchange, status)
            used.add(exchange.target)

    return script


def _overwrites(exchange):
    return exchange.method == "MOVE" and exchange.destination.exists()


READ_REFUSALS = {
    "ranges": _with_header("Range"),
    "later_ranges": refusing(lambda exchange: exchange.start > 0),
    "ranges_of_one_byte": refusing(lambda exchange: exchange.span == (0, 0)),
    "digests": _with_header("Want-Digest", "Want-Repr-Digest"),
    "accept_encoding": _with_header("Accept-Encoding"),
    "propfind": _with_method("PROPFIND"),
    "second_connection": one_connection,
}
WRITE_REFUSALS = {
    "digests": READ_REFUSALS["digests"],
    "extra_headers": _with_header("Accept-Encoding", "Content-Type", "Cache-Control"),
    "head": _with_method("HEAD"),
    "move": _with_method("MOVE"),
    "move_of_real_files": refusing(lambda exchange: exchange.method == "MOVE" and exchange.path.exists()),
    "move_over_a_file": refusing(_overwrites),
    "all_but_put": refusing(lambda exchange: exchange.method != "PUT"),
    "dot_files": refusing(lambda exchange: exchange.path.name.startswith(".")),
    "put_of_dot_files": refusing(lambda it: it.method == "PUT" and it.path.name.startswith(".")),
    "second_connection": one_connection,
}


def _altering(headers):
    """`headers(exchange, number)` gives those to set in a file's answer."""

    def quirk():
        numbers = itertools.count()

        async def script(exchange):
            if (reply := await exchange.prepare()).status in (200, 206):
                reply.headers |= headers(exchange, next(numbers))

        return script

    return quirk


def _mirror(count):
    def headers(_, number):
        return {
            "ETag": f'"{number % count}"',
            "Last-Modified": formatdate(1.6e9 + number % count, usegmt=True),
        }

    return _altering(headers)


def _clock(**others):
    return _altering(lambda *_: {"Last-Modified": formatdate(usegmt=True), **others})


def _in_every_head(lines):
    def quirk():
        async def script(exchange):
            reply = await exchange.prepare()
            reply.headers["X-Before"] = "1\r\n" + lines.format(length=len(reply.body))

        return script

    return quirk


def _digest(exchange, _):
    return {"Digest": "md5=" + base64.b64encode(hashlib.md5(exchange.path.read_bytes()).digest()).decode()}


def _about_ranges(lie):
    async def script(exchange):
        if exchange.span and not exchange.reply:
            await lie(exchange)

    return lambda: script


def chunks():
    async def script(exchange):
        reply = await exchange.prepare()
        if exchange.method == "GET":
            reply.headers["Transfer-Encoding"] = "chunked"
            reply.body = (
                b"%x\r\n%s\r\n" % (len(reply.body), reply.body) if reply.body else b""
            ) + b"0\r\n\r\n"

    return script


def closes_after_each_answer():
    async def script(exchange):
        (await exchange.prepare()).headers["Connection"] = "close"
        await exchange.send()
        await exchange.receive()
        exchange.cut()

    return script


RANGE_LIES = {lie.__name__: _about_ranges(lie) for lie in lies.ABOUT_RANGES}
VALIDATORS = {
    "two_mirrors": _mirror(2),
    "endless_mirrors": _mirror(1000),
    "date_of_the_clock": _clock(),
    "date_of_the_clock_and_no_tag": _clock(ETag=None),
    "date_and_tag_of_the_clock": _altering(
        lambda *_: {"Last-Modified": formatdate(usegmt=True), "ETag": f'"{time.time()}"'}
    ),
    "no_validators": _altering(lambda *_: {"Last-Modified": None, "ETag": None}),
    "weak_tag": _altering(lambda *_: {"Last-Modified": None, "ETag": 'W/"1"'}),
}
SLOPPY_HEADERS = {
    "length_twice": _in_every_head("Content-Length: {length}"),
    "length_as_a_list": _in_every_head("content-length: {length}, {length}"),
    "spaces_in_a_name": _in_every_head("X Frame Options: deny"),
    "control_character": _in_every_head("X-Note: a\x01b"),
    "folded": _in_every_head("X-Long: a\r\n\tb\r\nServer: a\r\nServer: b"),
    "bare_line_feed": _in_every_head("X-One: a\nX-Two: b"),
    "latin_1": _in_every_head("X-Title: caf\xe9"),
    "many": _in_every_head("\r\n".join(f"X-{number}: a" for number in range(300))),
}
digests = _altering(_digest)
