import os
import shlex
import stat
from dataclasses import dataclass
from pathlib import Path

import pytest

import sluice
from tests.support.account import new_directory
from tests.support.needs import need_old_rsync, need_program
from tests.support.place import Place
from tests.support.sshd import Sshd


@dataclass(frozen=True)
class Mover:
    """A directory on a server, and the way in."""

    place: Place
    layer: dict
    restricted: bool = False

    async def results(self, *requests, layer=None, on_event=None, **options):
        settings = sluice.load_settings(self.layer, {"retry": {"attempts": 3}}, layer or {})
        return await sluice.transfer(requests, settings, options=sluice.Options(**options), on_event=on_event)

    async def result(self, request, **options):
        return (await self.results(request, **options))[0]

    async def move(self, request, **options):
        result = await self.result(request, **options)
        assert result.ok, result.error
        assert not [note for note in result.notes if "SFTP" in note], "rsync should have done it"
        return result

    async def get(self, name, path, **options):
        return await self.move(sluice.Download(self.place.url(name), path), **options)

    async def put(self, path, name, **options):
        return await self.move(sluice.Upload(path, self.place.url(name)), **options)


def mover_on(server):
    return Mover(server.place("rsyncssh"), server.settings)


def restricted_mover_on(server):
    return Mover(server.rrsync_place(), server.settings_with(server.rrsync_key), restricted=True)


@pytest.fixture(scope="session")
def old_sshd(scratch):
    with Sshd(new_directory(scratch, "sshd"), path=f"{need_old_rsync().parent}:/usr/bin:/bin") as server:
        yield server


@pytest.fixture(params=["current", "3.1", "rrsync"])
def mover(request, sshd):
    if request.param == "rrsync":
        return restricted_mover_on(sshd)
    return mover_on(request.getfixturevalue("old_sshd") if request.param == "3.1" else sshd)


@pytest.fixture
def plain(sshd):
    return mover_on(sshd)


@pytest.fixture
def restricted(sshd):
    return restricted_mover_on(sshd)


@dataclass(frozen=True)
class Spied:
    mover: Mover
    log: Path

    def runs(self):
        """The far command lines, in order."""
        return self.log.read_text().splitlines() if self.log.exists() else []


@pytest.fixture
def spy(scratch, start_sshd):
    """A server whose rsync is a shell script: `body` runs first, with the real one in $RSYNC."""

    def start(body="", real=None):
        programs = new_directory(scratch, "bin")
        script = programs / "rsync"
        script.write_text(f"""#!/bin/sh
            RSYNC={shlex.quote(str(real or need_program("rsync")))}
            HERE={programs}
            [ "$1" = --version ] && exec $RSYNC --version
            echo "$*" >>$HERE/log
            {body}
            exec $RSYNC "$@"
        """)
        script.chmod(0o755)
        return Spied(mover_on(start_sshd(path=f"{programs}:/usr/bin:/bin")), programs / "log")

    return start


def patch(path, offset=0, data=b"patched!"):
    """Change bytes in place, and keep the size and the time."""
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def describe(root):
    """All that a tree's copy must keep."""
    found = {}
    for directory, folders, files in os.walk(root):
        for path in (Path(directory, name) for name in folders + files):
            status = path.lstat()
            if path.is_symlink():
                facts = os.readlink(path)
            else:
                content = path.read_bytes() if path.is_file() else None
                facts = stat.S_IMODE(status.st_mode), int(status.st_mtime), content
            found[str(path.relative_to(root))] = facts
    return found
