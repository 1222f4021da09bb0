"""The layers that commands put on top of the site's settings, and the flags that feed them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import click

from sluice import Options, Settings, load_settings
from sluice.config import Named

_FLAGS = (
    click.option("--config", "files", multiple=True, metavar="FILE", help="Read these settings too."),
    click.option("--bandwidth", "--bwlimit", metavar="RATE", help='Stay under "50 MB/s", "1 Gbit/s", ...'),
    click.option(
        "--interface", "interfaces", multiple=True, metavar="NAME", help="Use this interface; repeatable."
    ),
    click.option("--streams", metavar="N", help='Connections to each host, or "auto".'),
    click.option("-i", "--identity", metavar="FILE", help="The private key for SSH."),
)


@dataclass(frozen=True)
class Flags:
    files: tuple[str, ...]
    bandwidth: str | None
    interfaces: tuple[str, ...]
    streams: str | None
    identity: str | None

    def load(self, *more: Named) -> Settings:
        given = {
            "limits": {"bandwidth": self.bandwidth, "streams_per_host": self.streams},
            "network": {"interfaces": ",".join(self.interfaces) if self.interfaces else None},
            "ssh": {"identity_file": self.identity},
        }
        tables = {
            section: {key: value for key, value in keys.items() if value is not None}
            for section, keys in given.items()
        }
        last = [Named("the command line", tables)] if any(tables.values()) else []
        return load_settings(*user_files(), *self.files, *last, *more)


def settings_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags that change settings, gathered in its first argument."""

    @wraps(command)
    def gathered(**arguments: Any) -> None:
        flags = Flags(**{name: arguments.pop(name) for name in Flags.__annotations__})
        command(flags, **arguments)

    decorated: Callable[..., None] = gathered
    for flag in reversed(_FLAGS):
        decorated = flag(decorated)
    return decorated


def user_files() -> list[str]:
    path = os.path.join(click.get_app_dir("sluice"), "config.toml")
    return [path] if os.path.lexists(path) else []


def user_options() -> Options:
    """In a job, `NAME+https://` finds its token where the plugin would."""
    return Options(token_directory=os.environ.get("_CONDOR_CREDS"), dedicated_process=True)
