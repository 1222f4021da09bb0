"""Whether we may use a library's private parts. Any release may change them, so one version is trusted."""

import importlib.util
import os
import sys

SWITCH = "SLUICE_SHORTCUTS"  # in the environment, so that workers inherit it
TESTED = {"aiohttp": "3.14.5", "asyncssh": "2.26.1"}  # as in requirements.lock


def switched_off() -> bool:
    return os.environ.get(SWITCH, "").lower() in ("off", "0", "no", "false")


def enabled(library: str) -> bool:
    if switched_off():
        return False
    if module := sys.modules.get(library):
        return getattr(module, "__version__", None) == TESTED[library]
    # Not yet imported. importlib.metadata would cost about as much as a lean import saves.
    spec = importlib.util.find_spec(library)
    folder = os.path.dirname(spec.origin or "") if spec else ""
    return os.path.isdir(f"{folder}-{TESTED[library]}.dist-info")
