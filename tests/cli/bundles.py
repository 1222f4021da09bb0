"""One bundle for all the tests that need one, since making it takes half a minute."""

import functools
import subprocess
import sys

from tests.support.account import new_directory, unprivileged
from tests.support.needs import need_bundle_tools


@functools.cache
def build_bundle(scratch, sshd):
    """It carries what it takes to reach `sshd` as the data mover. Returns its path and what was printed."""
    need_bundle_tools()
    directory = new_directory(scratch, "bundle")
    (directory / "carry.toml").write_text(f"nraorsync.default_host = '127.0.0.1'\nssh.port = {sshd.port}")
    arguments = ["bundle", "--config", "carry.toml", "--known-hosts", sshd.known_hosts]
    done = subprocess.run(
        [sys.executable, "-m", "sluice_cli", *arguments],
        cwd=directory,
        capture_output=True,
        text=True,
        **unprivileged(),
    )
    assert done.returncode == 0, done.stderr
    return directory / "sluice-bundle", done
