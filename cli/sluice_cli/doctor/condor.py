"""Where this machine's HTCondor sends each scheme, and when it gives up on a transfer."""

import os
import pwd
import re
import shutil
import subprocess
from collections.abc import Iterator
from typing import Any

from sluice import Settings
from sluice.config.units import format_duration
from sluice.config.values import PLUGIN_SCHEMES
from sluice_cli.doctor.verdict import Verdict, note, ok, problem, warning

_SNIPPET = "copy config/htcondor/50-sluice.conf to /etc/condor/config.d/"
_LONG_ENOUGH = 86400
_PLUGIN_DEADLINE = 20  # HTCondor's own for -classad


def check_condor(settings: Settings) -> Iterator[Verdict]:
    if not shutil.which("condor_config_val"):
        yield note("HTCondor is not on the PATH, so its routes and timers were not checked")
        return
    daemons = _items(_knob("DAEMON_LIST").upper())
    if not daemons:
        yield problem(
            "HTCondor's configuration cannot be read", "run `condor_config_val DAEMON_LIST` to see why"
        )
        return
    if "SCHEDD" in daemons and "sluicenraorsync" not in _items(
        _knob("JOB_TRANSFORM_NAMES", "SCHEDD").lower()
    ):
        yield note(
            "this access point lacks the transform that nraorsync submit files need",
            "if you have any, copy config/htcondor/51-sluice-nraorsync.conf to /etc/condor/config.d/",
        )
    if "STARTD" not in daemons:
        yield note("this machine runs no jobs", "run `sluice doctor` on an execution point too")
        return
    yield from _check_routes(settings)
    yield from _check_timers()


def _check_routes(settings: Settings) -> Iterator[Verdict]:
    for knob in ("ENABLE_URL_TRANSFERS", "ENABLE_MULTIFILE_TRANSFER_PLUGINS"):
        if _knob(knob).lower() in ("false", "f", "no", "0"):
            yield problem(f"{knob} is false, so Sluice is never called", f"set {knob} = true")
    plugins = _items(_knob("FILETRANSFER_PLUGINS"))
    ours = [path for path in plugins if "sluice" in os.path.basename(path)]
    if not ours:
        yield problem("FILETRANSFER_PLUGINS does not name sluice-plugin", _SNIPPET)
        return
    offers = {path: _offered_schemes(path) for path in plugins}  # HTCondor too skips a repeated path
    if not offers[ours[-1]]:
        fix = "run it as a job's user; that user must be able to read it, its Python and its libraries"
        yield problem(f"`{ours[-1]} -classad` fails, so other plugins silently keep every scheme", fix)
        return
    routes = {scheme: path for path, schemes in offers.items() for scheme in schemes}
    wanted = PLUGIN_SCHEMES if settings.plugin.schemes is None else settings.plugin.schemes
    if routed := [scheme for scheme in PLUGIN_SCHEMES if routes.get(scheme) == ours[-1]]:
        yield ok(f"{ours[-1]} serves {', '.join(routed)}")
    for path in dict.fromkeys(plugins):
        if path != ours[-1] and (taken := [s for s in offers[ours[-1]] if routes[s] == path]):
            yield problem(
                f"{path} takes {', '.join(taken)} away", "put sluice-plugin last in FILETRANSFER_PLUGINS"
            )
    if left := [scheme for scheme in PLUGIN_SCHEMES if scheme not in wanted]:
        yield note(f"plugin.schemes leaves out {', '.join(left)}")
    if missing := [scheme for scheme in wanted if scheme not in offers[ours[-1]]]:
        yield note(f"the plugin does not offer {', '.join(missing)}", "nodelocal needs node.directory")


def _check_timers() -> Iterator[Verdict]:
    version = tuple(map(int, re.findall(r"[0-9]+", _knob("CONDOR_VERSION"))[:3]))
    own = "STARTER_NOT_RESPONDING_TIMEOUT"
    timers = [
        ("MAX_FILE_TRANSFER_PLUGIN_LIFETIME", _knob("MAX_FILE_TRANSFER_PLUGIN_LIFETIME"), "any transfer"),
        (own, _knob(own) or _knob("NOT_RESPONDING_TIMEOUT"), "a blocking upload"),
    ]
    if (23, 8, 1) <= version < (25, 2, 1):
        timers.append(
            ("STARTER_FILE_XFER_STALL_TIMEOUT", _knob("STARTER_FILE_XFER_STALL_TIMEOUT"), "a download")
        )
    for knob, expression, victim in timers:
        seconds = _evaluate(expression)
        if seconds is None:
            yield warning(f"{knob} is {expression!r}, not a number of seconds", f"set {knob} = 259200")
        elif seconds < _LONG_ENOUGH:
            yield warning(f"{knob} ends {victim} after {format_duration(seconds)}", f"set {knob} = 259200")
        else:
            yield ok(f"{knob} allows {victim} {format_duration(seconds)}")


def _evaluate(expression: str) -> float | None:
    """Admins write timers such as `3 * $(HOUR)`."""
    import classad2

    try:
        value = classad2.ExprTree(expression).eval()
    except classad2.ClassAdException:
        return None
    return value if type(value) in (int, float) else None


def _offered_schemes(plugin: str) -> list[str]:
    """Asked with no privilege and a daemon's bare environment, as in a job."""
    account: dict[str, Any] = {}
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    answer = _output([plugin, "-classad"], env={"PATH": os.defpath}, cwd="/", **account)
    methods = re.search(r'^\s*SupportedMethods\s*=\s*"(.*)"', answer, re.MULTILINE | re.IGNORECASE)
    return _items(methods[1].lower()) if methods else []


def _knob(name: str, daemon: str = "STARTER") -> str:
    return _output(["condor_config_val", "-subsystem", daemon, name]).strip()


def _output(command: list[str], **options: Any) -> str:
    """Empty if the command fails."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PLUGIN_DEADLINE,
            check=True,
            **options,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return os.fsdecode(done.stdout)


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()
