"""Skip a test, with the reason, when this machine lacks what it needs."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tests.support.account import unprivileged

# .ci/run installs the programs that Debian lacks here, one conda environment a folder.
TOOLS = Path(os.environ.get("SLUICE_TEST_TOOLS", "/var/cache/sluice-tests"))


def need_program(name, package=None):
    """The path of a program on PATH, in an sbin folder or among the tools."""
    folders = [os.environ["PATH"], "/usr/sbin", "/sbin", str(TOOLS / "tools/bin")]
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(
        f"needs {name} (package {package or name})"
    )


def need_file(path, package):
    return Path(path) if os.path.exists(path) else pytest.skip(f"needs {path} (package {package})")


def need_old_rsync():
    return need_file(TOOLS / "rsync-3.1/bin/rsync", "rsync=3.1 from conda-forge")


def need_curl_plugin():
    return need_file(TOOLS / "condor/libexec/condor/curl_plugin", "htcondor-utils from conda-forge")


def need_bundle_tools():
    need_program("objdump", "binutils")
    library = f"libpython{sysconfig.get_python_version()}"
    need_file(Path(sysconfig.get_config_var("LIBDIR"), f"{library}.so.1.0"), library)


def need_user_namespaces():
    if subprocess.run(["unshare", "--user", "--net", "true"], **unprivileged()).returncode:
        pytest.skip("needs unprivileged user namespaces")
