"""The versions of the HTTP and SSH libraries, and whether their shortcuts are in use."""

import importlib
from collections.abc import Iterator

from sluice.network import shortcuts
from sluice_cli.doctor.verdict import Verdict, note, ok


def check_libraries() -> Iterator[Verdict]:
    for library, tested in shortcuts.TESTED.items():
        found = f"{library} {importlib.import_module(library).__version__}"
        ordinary = f"{found}: public API only, which takes more CPU"
        if shortcuts.enabled(library):
            yield ok(f"{found}: shortcuts are on")
        elif shortcuts.switched_off():
            yield note(f"{ordinary}; {shortcuts.SWITCH} turns the shortcuts off")
        else:
            yield note(f"{ordinary}; the shortcuts are tested only with {tested}")
