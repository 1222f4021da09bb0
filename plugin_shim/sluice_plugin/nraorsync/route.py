"""Where an `nraorsync://` URL leads from this machine."""

import re
from urllib.parse import quote

from sluice import Kind, TransferError
from sluice.urls import escape
from sluice_plugin.context import Context

_PREFIX = "nraorsync://"


def is_nraorsync(url: str) -> bool:
    return url[: len(_PREFIX)].lower() == _PREFIX


def path_of(url: str) -> str:
    """All of the URL is a literal path. `..` stays, since only the far side knows its symbolic links."""
    return re.sub(r"/(?:\.?/)+", "/", url[len(_PREFIX) :])


def engine_url(url: str, context: Context) -> str:
    """URLs of other schemes stay as they are."""
    if not is_nraorsync(url):
        return url
    path = path_of(url)
    if not path.startswith("/"):
        fix = "write an absolute path and no host, as in nraorsync://$ENV(PWD)/input"
        raise TransferError(Kind.INVALID, f"cannot use the URL {url[:300]}: {fix}")
    return _origin(context) + escape(path)


def _origin(context: Context) -> str:
    named = context.job.machine.text("NRAO_TRANSFER_HOST") or ""
    host = named.strip() or context.settings.nraorsync.default_host
    if not host:
        fix = "an admin must set NRAO_TRANSFER_HOST in its ad, or nraorsync.default_host in Sluice's settings"
        raise TransferError(Kind.INVALID, f"this machine has no data mover for nraorsync://; {fix}")
    if host.upper() == "LOCAL":
        return "file://"
    if not re.fullmatch(r"[\w.:@\[\]-]+", host):
        why = f"this machine's data mover, {host[:200]}, is not a host name"
        fix = "an admin must correct NRAO_TRANSFER_HOST or nraorsync.default_host"
        raise TransferError(Kind.INVALID, f"{why}; {fix}")
    owner = context.job.ad.text("Owner")
    login = f"{quote(owner, safe='')}@" if owner and "@" not in host else ""
    return f"rsyncssh://{login}{host}"
