"""When a signed URL expires, as its query tells."""

import calendar
import re
import time
from urllib.parse import parse_qsl

_EXPIRY = r"(?i)(?:^|&)(?:x-amz-expires|x-goog-expires|expires|temp_url_expires|se)="
_TIME = r"(?a)(\d{4})-?(\d\d)-?(\d\d)T(\d\d):?(\d\d):?(\d\d)?Z"
_SECONDS = r"[0-9]{1,12}"


def states_expiry(query: str) -> bool:
    return bool(re.search(_EXPIRY, query))


def seconds_left(query: str, now: float | None) -> float | None:
    """By the server's clock, if `now` is its time. None if that is not known, or has passed to no effect."""
    if not states_expiry(query):
        return None
    now = now or time.time()
    end = _expiry({name.lower(): value for name, value in parse_qsl(query)}, now)
    return end - now if end and end > now else None


def _expiry(fields: dict[str, str], now: float) -> float | None:
    for store in ("x-amz", "x-goog"):
        if re.fullmatch(_SECONDS, lifetime := fields.get(f"{store}-expires", "")):
            return (_time(fields.get(f"{store}-date", "")) or now) + int(lifetime)
    if re.fullmatch(_SECONDS, end := fields.get("expires") or fields.get("temp_url_expires", "")):
        return int(end)
    return _time(fields.get("se", ""))  # Azure


def _time(text: str) -> float | None:
    parts = re.fullmatch(_TIME, text)
    try:
        return calendar.timegm(tuple(map(int, parts.groups("0")))) if parts else None
    except ValueError:
        return None
