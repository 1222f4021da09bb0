"""Poor file systems, tight limits and slow servers cost no transfer that could work, and never the result."""

import asyncio
import errno
import signal
import sys

import pytest

from sluice import Kind
from tests.faults.harness import BRIEF, SIZE, download, holds
from tests.support import lacking_calls
from tests.support.daemon import wait_for
from tests.support.files import MIB, write_aged, write_tree
from tests.support.http_quirks import refusing
from tests.support.needs import need_user_namespaces
from tests.support.outcomes import failure, succeeded
from tests.support.plugin import PLUGIN, file_ad, toml

FILES = {"tree/small": 100, "tree/sub/large": 9 * MIB}
CALLS = "flock,fsync,chmod,fchmod,fchmodat,fstatfs,utimensat,splice,sync_file_range,copy_file_range"


@pytest.fixture(params=["sftp", "rsyncssh", "davs", "file"])
def there_and_back(request, far, starter, site_file, sshd):
    server = far(request.param)
    site_file.write_text(toml({key: value for key, value in server.settings.items() if key != "ssh"}))
    starter.bring_key(sshd)
    base = (
        server.place.url().replace("127.0.0.1", "localhost")
        if request.param == "davs"
        else server.place.url()
    )

    def run():
        server.place.write_tree(dict.fromkeys(FILES, b"old"))
        files = write_tree(starter.sandbox, FILES)
        starter.upload(base, "tree").succeeded()
        assert holds(server.place.path, files)
        server.place.write_tree(files)
        write_tree(starter.sandbox, dict.fromkeys(FILES, b"old"))
        starter.download(f"{base}/tree").succeeded()
        assert all((starter.sandbox / name).read_bytes() == content for name, content in files.items())

    return run


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOTSUP, errno.EPERM, errno.EINVAL])
def test_a_file_system_without_modes_times_or_locks(starter, there_and_back, code):
    starter.command = [sys.executable, lacking_calls.__file__, str(code), CALLS, PLUGIN]
    there_and_back()


@pytest.mark.parametrize("limit", ["--nproc=1", "--nproc=4", "--as=200000000", "--nofile=32"])
def test_tight_process_limits(starter, there_and_back, limit):
    need_user_namespaces()  # in one of its own, the account's other processes do not count
    starter.command = ["unshare", "--map-current-user", "prlimit", limit, PLUGIN]
    there_and_back()


def test_closed_standard_streams(starter, there_and_back):
    starter.command = ["sh", "-c", 'exec "$0" "$@" <&- >&- 2>&-', PLUGIN]
    there_and_back()
    assert "No such file" in starter.download("file:///nowhere").reason


@pytest.mark.parametrize("size", [5000, SIZE])
async def test_a_batch_that_only_drips_ends_with_that_cause(http, here, size):
    async def script(exchange):
        for count in range(1, SIZE):
            await exchange.send(upto=count)
            await asyncio.sleep(0.1)

    place, http.script = http.place(), script
    place.write("f", size)
    assert "too slow" in failure([await download(http, place, here, stall_timeout=BRIEF)], Kind.STALLED)


async def test_a_listing_that_only_drips_is_a_stall(http, here):
    async def script(exchange):
        for count in range(1, SIZE) if exchange.headers.get("Depth") == "1" else ():
            await exchange.send(upto=count)
            await asyncio.sleep(0.1)

    place, http.script = http.place("dav"), script
    place.write("tree/f", 10)
    failure([await download(http, place, here, "tree", stall_timeout=BRIEF, attempts=1)], Kind.STALLED)


async def test_a_limit_of_our_own_is_no_drip(http, here):
    place = http.place()
    content = place.write("f", 4000)
    succeeded([await download(http, place, here, stall_timeout=BRIEF, bandwidth="2 kB/s")])
    assert holds(here, {"f": content})


def test_a_signal_during_a_wait_keeps_the_cause(starter, http):
    http.script = refusing(lambda _: True)(507)
    write_aged(starter.sandbox / "f", 10)
    process = starter.start(file_ad(http.place().url("f"), starter.sandbox / "f"), "-upload")
    wait_for(lambda: len(http.exchanges) > 1, "a retry")
    process.send_signal(signal.SIGTERM)
    reason = starter.finish(process).reason
    assert "SIGTERM" in reason and "disk or quota is full" in reason
