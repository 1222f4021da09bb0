"""The head of an answer on its way to aiohttp's parser, which is stricter than curl's."""

import re

from sluice.bounds import MAX_HEAD_BYTES

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"

_NAME = rb"[\w!#$%&'*+.^`|~-]++"
_OTHER_FIELDS = rb"(?:(?!(?i:content-length|transfer-encoding))%b:[\t -~]*+\r\n)*+" % _NAME
_FRAMING = rb"(?i:content-length: [0-9]++|transfer-encoding: chunked)\r\n"
TIDY = re.compile(
    rb"HTTP/1\.[01] ([2-5]\d\d) [ -~]*+\r\n%b(?:%b%b)?\r\n" % (_OTHER_FIELDS, _FRAMING, _OTHER_FIELDS)
)
_END = rb"\n\r?\n"
_STATUS = rb"HTTP/(1\.[01])[ \t]+(\d{3})(?!\d)"
_CONTROL = rb"[\0-\x08\x0a-\x1f\x7f]"


class Head:
    """Of one answer. Bytes go through `feed`, which holds a head back until it is whole."""

    __slots__ = ("_asks_for_body", "_held", "body_bytes", "has_excess")

    def __init__(self, asks_for_body: bool) -> None:
        self.body_bytes: int | None = None  # as they came from the socket, once the head has passed
        self.has_excess = False  # an answer that can have no body had one
        self._asks_for_body = asks_for_body
        self._held = bytearray()

    def feed(self, data: bytes) -> bytes:
        if self.body_bytes is not None:
            self.body_bytes += len(data)
            return b"" if self.has_excess else data
        if not self._held and (tidy := TIDY.match(data)):
            return data if self._keeps_body(tidy[1], len(data) - tidy.end()) else tidy[0]
        return self._gather(data)

    def _keeps_body(self, status: bytes, size: int) -> bool:
        self.body_bytes = size
        self.has_excess = bool(size) and (not self._asks_for_body or status in (b"204", b"304"))
        return not self.has_excess

    def _gather(self, data: bytes) -> bytes:
        held, interim = self._held, b""
        searched = max(len(held) - 2, 0)
        held += data if held else data.lstrip(b"\r\n")
        while (end := re.compile(_END).search(held, searched)) and (
            status := re.match(_STATUS, head := bytes(held[: end.end()]))
        ):
            rest, searched = bytes(held[end.end() :]), 0
            if status[2] >= b"200":
                body = rest if self._keeps_body(status[2], len(rest)) else b""
                return interim + b"HTTP/%b %b \r\n" % status.groups() + _tidy_fields(head) + body
            # XRootD puts `Connection: Close` in its 100 Continue, and the parser would then stop.
            interim += CONTINUE if status[2] == b"100" else b""
            held[:] = rest.lstrip(b"\r\n")
        if end or len(held) > MAX_HEAD_BYTES or not b"HTTP/".startswith(held[:5]):
            self.body_bytes = 0
            return interim + b"not HTTP\r\n\r\n"  # the parser's own error is the one that callers know
        return interim


def _tidy_fields(head: bytes) -> bytes:
    """Lines that are no fields are dropped. Lengths that differ are left for the parser to refuse."""
    fields: list[tuple[bytes, bytes]] = []
    lengths: dict[bytes, None] = {}
    codings: list[bytes] = []
    for line in re.sub(rb"\r?\n[ \t]+", b" ", head).split(b"\n")[1:]:
        name, colon, value = map(bytes.strip, line.partition(b":"))
        if name.lower() == b"content-length":
            lengths |= dict.fromkeys(map(bytes.strip, value.split(b",")))
        elif name.lower() == b"transfer-encoding":
            codings += map(bytes.strip, value.lower().split(b","))
        elif colon and re.fullmatch(_NAME, name):
            fields.append((name, re.sub(_CONTROL, b" ", value)))
    if codings := [coding for coding in dict.fromkeys(codings) if coding not in (b"", b"identity")]:
        fields.append((b"Transfer-Encoding", b", ".join(codings)))
    else:
        fields += ((b"Content-Length", length) for length in lengths)
    return b"".join(b"%b: %b\r\n" % field for field in fields) + b"\r\n"
