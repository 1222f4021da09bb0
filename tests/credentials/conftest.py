import contextlib
import zlib

import pytest

import sluice
from sluice import Download, Upload
from tests.support.account import new_directory
from tests.support.files import write_aged
from tests.support.outcomes import failure, succeeded
from tests.support.tinyproxy import Tinyproxy


class User:
    """Moves one small file at a time, with one attempt."""

    def __init__(self, directory):
        self.directory = directory
        self.tokens = new_directory(directory, "tokens")
        self.content = write_aged(directory / "file", 3000)

    async def run(self, requests, *layers, **options):
        settings = sluice.load_settings({"retry": {"attempts": 1}}, *layers)
        options = sluice.Options(**{"token_directory": str(self.tokens), "keep_going": True, **options})
        return await sluice.transfer(requests, settings, options=options)

    async def moves_both_ways(self, url, *layers, **options):
        back = self.directory / "back"
        back.unlink(missing_ok=True)
        succeeded(await self.run([Upload(self.directory / "file", url)], *layers, **options))
        pinned = f"adler32:{zlib.adler32(self.content):08x}"  # or a large new file would first have to settle
        succeeded(await self.run([Download(url, back, pinned)], *layers, **options))
        assert back.read_bytes() == self.content

    async def fails_both_ways(self, kind, url, *layers, **options):
        """Returns the download's cause."""
        failure(await self.run([Upload(self.directory / "file", url)], *layers, **options), kind)
        return failure(await self.run([Download(url, self.directory / "back")], *layers, **options), kind)


@pytest.fixture
def user(workdir):
    return User(workdir)


@pytest.fixture
def start_proxy(scratch):
    with contextlib.ExitStack() as stack:
        yield lambda config="": stack.enter_context(Tinyproxy(new_directory(scratch, "proxy"), config))
