"""Draws a server's quirks and a batch from a seed."""

import random
from typing import NamedTuple

from tests.faults.harness import PIECE
from tests.support import http_quirks, lies
from tests.support.http_quirks import STATUSES

SIZES = (0, 1, 5000, PIECE - 1, PIECE + 1, 3 * PIECE + 7, 9 * PIECE)
DENIED, FAILURE, BAD_MESSAGE, UNSUPPORTED = 3, 4, 5, 8
SFTP_STATUSES = (DENIED, FAILURE, BAD_MESSAGE, UNSUPPORTED)
_SFTP_QUIRKS = {
    "no_extensions": (True,),
    "one_session": (True,),
    "no_sizes": (True,),
    **dict.fromkeys(("one_open_file", "no_fstat", "no_listing", "only_in_order"), SFTP_STATUSES),
}
SFTP_READ_QUIRKS = _SFTP_QUIRKS | {"short_reads": (1000, 20000)}
SFTP_WRITE_QUIRKS = _SFTP_QUIRKS | {
    "empties_at_each_open": (True,),
    "no_fsync": (DENIED, BAD_MESSAGE, UNSUPPORTED),  # a failure means that data may be lost
    **dict.fromkeys(("no_rename", "no_rename_of_real_files", "no_rename_over_a_file"), SFTP_STATUSES),
    **dict.fromkeys(("no_second_open", "no_dot_files", "no_exclusive_open"), SFTP_STATUSES),
    **dict.fromkeys(("no_remove", "no_stat", "no_setstat", "no_statvfs"), SFTP_STATUSES),
}


def _flips_a_byte():
    async def script(exchange):
        reply = await exchange.prepare()
        if reply.status in (200, 206) and reply.body:
            reply.body = bytes([reply.body[0] ^ 1]) + reply.body[1:]

    return script


def _drops_the_last_byte():
    async def script(exchange):
        if exchange.method == "PUT" and not exchange.reply:
            await exchange.receive()
            exchange.path.write_bytes(exchange.body[:-1])
            exchange.reply = http_quirks.Reply(201)

    return script


_HTTP = {
    **{
        f"refuses {name}": it for name, it in (http_quirks.READ_REFUSALS | http_quirks.WRITE_REFUSALS).items()
    },
    "refuses a used ticket": http_quirks.one_request_for_each_ticket,
    **http_quirks.RANGE_LIES,
    **http_quirks.VALIDATORS,
    **http_quirks.SLOPPY_HEADERS,
    "digests": http_quirks.digests,
    "chunks": http_quirks.chunks,
    "closes": http_quirks.closes_after_each_answer,
    "flips a byte": _flips_a_byte,
    "drops the last byte": _drops_the_last_byte,
    "login wall": lies.login_wall,
}


class Story(NamedTuple):
    seed: int
    scheme: str
    upload: bool
    sizes: list
    replaces: bool  # an upload finds older files
    query: str
    quirks: dict  # with the status or value of each, in the order in which they act

    def http_script(self):
        made = (_HTTP[name](*value) for name, value in self.quirks.items())
        return http_quirks.together(*made)


def draw(seed):
    chance = random.Random(seed)
    scheme, upload = ("http", "dav", "sftp")[seed % 3], bool(seed // 3 % 2)
    sizes = chance.choices(SIZES, k=chance.choice([1, 1, 3, 12]))
    query = "?ticket=1" if scheme != "sftp" and chance.random() < 0.25 else ""
    if scheme == "sftp":
        table = SFTP_WRITE_QUIRKS if upload else SFTP_READ_QUIRKS
        quirks = {name: chance.choice(table[name]) for name in chance.sample([*table], chance.randint(1, 4))}
    else:
        quirks = _draw_http(chance, upload)
    return Story(seed, scheme, upload, sizes, chance.random() < 0.4, query, quirks)


def _draw_http(chance, upload):
    def perhaps(odds, names):
        return {chance.choice([*names]): ()} if chance.random() < odds else {}

    # A server that does harm also gives the means to see it: a digest, or a look at what it has stored.
    if chance.random() < 0.1:
        harm = {"drops the last byte": ()} if upload else {"digests": (), "flips a byte": ()}
        return chance.choice([harm, {"login wall": ()}]) | perhaps(0.5, http_quirks.SLOPPY_HEADERS)
    refusals = chance.sample(
        [*(http_quirks.WRITE_REFUSALS if upload else http_quirks.READ_REFUSALS)], chance.randint(0, 3)
    )
    quirks = {f"refuses {name}": (chance.choice(STATUSES),) for name in refusals}
    if not upload:
        if quirks.get("refuses second_connection") == (
            404,
        ):  # a missing input fails with no wait for the rest
            del quirks["refuses second_connection"]
        quirks |= perhaps(0.3, http_quirks.RANGE_LIES) | perhaps(0.4, http_quirks.VALIDATORS)
        if not quirks and chance.random() < 0.8:
            quirks["refuses a used ticket"] = (chance.choice([403, 404, 410]),)
    quirks |= perhaps(0.3, ["digests"])
    return (
        quirks
        | (perhaps(0.5, http_quirks.SLOPPY_HEADERS) or perhaps(0.3, ["chunks"]))
        | perhaps(0.15, ["closes"])
    )
