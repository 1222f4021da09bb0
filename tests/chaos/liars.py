"""Scripts that get a few requests wrong, at random."""

import errno
import zlib

from tests.support import lies
from tests.support.scripted_http import Reply


def http_liar(chance, budget):
    gives_digests = chance.random() < 0.5

    async def script(exchange):
        nonlocal budget
        if budget and chance.random() < 0.25:
            budget -= 1
            if exchange.span and chance.random() < 0.7:
                await chance.choice(lies.ABOUT_RANGES)(exchange)
            else:
                exchange.reply = Reply(chance.choice([429, 500, 502, 503]))
        reply = await exchange.prepare()
        if gives_digests and "Want-Digest" in exchange.headers and reply.status < 300:
            reply.headers["Digest"] = f"adler32={zlib.adler32(exchange.path.read_bytes()):08x}"

    return script


def behind_a_login_wall(script, chance, struck):
    """A session that expires for one request."""
    wall = lies.login_wall(chance.choice([302, 303, 307]))

    async def walled(exchange):
        is_due = not struck["login walls"] and exchange.method in ("GET", "PUT") and chance.random() < 0.3
        struck["login walls"] += is_due
        await (wall if is_due or exchange.target == "/login" else script)(exchange)

    return walled


def sftp_liar(chance, budget):
    lost = set()  # files with a write whose failure is still to be reported

    async def script(call):
        nonlocal budget
        if call.name == "read" and chance.random() < 0.3:
            call.size = chance.randint(1, call.size)
        elif call.name in ("fsync", "close") and call.path in lost:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        elif budget and chance.random() < 0.05:
            budget -= 1
            if call.name != "write":
                call.cut()
            call.skip = True
            lost.add(call.path)

    return script
