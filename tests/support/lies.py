"""Wrong answers, as scripts for `ScriptedHttp`."""

from tests.support.scripted_http import Reply


def login_wall(status=302, methods=None):
    """Redirects every request, or those with one of `methods`, to a page that answers anything with 200."""

    async def script(exchange):
        if exchange.target == "/login":
            exchange.reply = Reply(200, {"Content-Type": "text/html"}, b"<!DOCTYPE html><form>Log in</form>")
        elif not methods or exchange.method in methods:
            exchange.reply = Reply(status, {"Location": "/login"})
        if exchange.reply:
            await exchange.receive()

    return script


async def the_whole_file(exchange):
    del exchange.headers["Range"]


async def another_span(exchange):
    exchange.headers["Range"] = f"bytes=1-{exchange.span[1] + 1}"


async def a_part_marked_as_the_whole(exchange):
    reply = await exchange.prepare()
    reply.status, reply.headers["Content-Range"] = 200, None


async def an_unnamed_span(exchange):
    (await exchange.prepare()).headers["Content-Range"] = None


async def the_whole_file_marked_as_the_part(exchange):
    (await exchange.prepare()).body = exchange.path.read_bytes()


async def a_refusal(exchange):
    exchange.reply = Reply(416)


ABOUT_RANGES = [
    the_whole_file,
    another_span,
    a_part_marked_as_the_whole,
    an_unnamed_span,
    the_whole_file_marked_as_the_part,
    a_refusal,
]
