"""Importing a transport takes longer than a small transfer, so it is late, lean and behind a handshake."""

import contextlib
import importlib
import os
import ssl
import sys
from collections.abc import Iterator

from sluice.network.link import Link
from sluice.transports import TRAITS
from sluice.transports.contract import Transport
from sluice.urls import HTTP_SCHEMES, SSH_SCHEMES

_PROXY_VARIABLES = {"http_proxy", "https_proxy", "all_proxy"}


async def open_transport(link: Link) -> Transport:
    route = link.route
    if _place(route.origin.scheme)[0] not in sys.modules and (port := _direct_port(link)):
        await link.dial_ahead(port)
    return load_transport(route.origin.scheme, route.options.dedicated_process)(link)


def load_transport(scheme: str, dedicated_process: bool) -> type[Transport]:
    module, name = _place(scheme)
    lean = dedicated_process and module not in sys.modules
    with _without_what_we_never_use(scheme) if lean else contextlib.nullcontext():
        transport: type[Transport] = getattr(importlib.import_module(module), name)
    return transport


def _place(scheme: str) -> tuple[str, str]:
    module, _, name = TRAITS[scheme].implementation.partition(":")
    return f"{__package__}.{module}", name


def _direct_port(link: Link) -> int | None:
    """None if the first connection may go to a proxy or a jump host instead."""
    origin, settings, options, *_ = link.route
    if origin.scheme in HTTP_SCHEMES and not _PROXY_VARIABLES & {name.lower() for name in os.environ}:
        return origin.port or (443 if origin.scheme.endswith("s") else 80)
    configured = options.user_ssh_config and os.path.exists(os.path.expanduser("~/.ssh/config"))
    if origin.scheme in SSH_SCHEMES and not configured:
        return origin.port or settings.ssh.port or 22
    return None


@contextlib.contextmanager
def _without_what_we_never_use(scheme: str) -> Iterator[None]:
    """aiohttp parses every system certificate for contexts of its own, and asyncssh runs ldconfig and gcc in
    search of optional ciphers. That is a quarter of either import."""
    owner: object = ssl.SSLContext
    name = "set_default_verify_paths"
    if scheme in SSH_SCHEMES:
        owner, name = importlib.import_module("ctypes.util"), "find_library"
    original = getattr(owner, name)
    setattr(owner, name, lambda _: None)
    try:
        yield
    finally:
        setattr(owner, name, original)
