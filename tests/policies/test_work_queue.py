"""Which of a batch's work runs, in which order, and what a failure stops."""

import asyncio

import pytest

from sluice import Download, Kind, Result, TransferError, Upload
from sluice.batch.transfer import File, Transfer
from sluice.batch.work_queue import WorkQueue
from sluice.file_transfer.progress import ProgressTracker
from sluice.urls import file_url, parse_url


class Item:
    """Work that runs until it is told to end."""

    def __init__(self, queue, started, host="a", upload=False, urgent=False):
        url = f"http://{host}/f"
        request = Upload("f", url) if upload else Download(url, "f")
        self.transfer = Transfer(request, Result(request), upload, hosts=None)
        self._started, self._ending = started, asyncio.get_running_loop().create_future()
        queue.add(self.transfer, parse_url(url), self._work, urgent=urgent)

    async def _work(self):
        self._started.append(self)
        await self._ending

    async def end(self, error=None):
        self._ending.set_exception(error) if error else self._ending.set_result(None)
        await settle()


async def settle():
    for _ in range(5):
        await asyncio.sleep(0)


@pytest.fixture
def started():
    return []


@pytest.fixture
async def queue_of(clock):
    made = []

    def make(most, keep_going=False):
        made.append(WorkQueue(most, keep_going, clock))
        return made[-1]

    yield make
    for queue in made:
        for upload in (False, True):
            queue.stop(TransferError(Kind.INTERRUPTED, "the test is over"), upload)
        await queue.wait()


async def test_only_so_many_run_at_once_and_urgent_work_goes_first(queue_of, started):
    queue = queue_of(2)
    items = [Item(queue, started) for _ in range(4)]
    await settle()
    urgent = Item(queue, started, urgent=True)
    await items[0].end()
    assert started == [items[0], items[1], urgent]


async def test_a_host_that_came_later_gets_its_share_of_the_places(queue_of, started):
    queue = queue_of(4)
    slow = [Item(queue, started, "slow") for _ in range(20)]
    await settle()
    other = [Item(queue, started, "other") for _ in range(20)]
    await slow[0].end()
    assert started[4:] == other[:1]


async def test_a_transfer_lasts_from_its_first_work_to_its_last(queue_of, started, clock):
    queue = queue_of(1)
    first, second = Item(queue, started), Item(queue, started)
    await settle()
    for item in (first, second):
        assert item.transfer.is_unfinished
        clock.now += 5
        await item.end()
    result = second.transfer.result
    assert (result.started, result.ended, second.transfer.is_unfinished) == (1005, 1010, False)


@pytest.mark.parametrize("keep_going", [False, True])
async def test_a_failed_download_stops_the_other_downloads_and_no_upload(queue_of, started, keep_going):
    queue = queue_of(8, keep_going)
    failing, download, upload = Item(queue, started), Item(queue, started), Item(queue, started, upload=True)
    await settle()
    await failing.end(TransferError(Kind.NOT_FOUND, "gone"))
    late = Item(queue, started)
    await upload.end()
    assert str(failing.transfer.result.error) == "cannot download http://a/f: gone"
    assert (late in started, download._ending.cancelled()) == (keep_going, not keep_going)
    assert not upload.transfer.is_unfinished


async def test_a_failed_upload_stops_nothing_and_a_bug_is_a_failure_without_its_text(queue_of, started):
    queue = queue_of(1)
    failing, following = Item(queue, started, upload=True), Item(queue, started, upload=True)
    await settle()
    await failing.end(KeyError("secret"))
    message = str(failing.transfer.result.error)
    assert following in started and "KeyError" in message and "secret" not in message


@pytest.mark.parametrize(("done", "failed"), [([], [0, 1]), ([0], [1]), ([0, 1], [0, 1])])
async def test_a_failure_of_shared_work_is_never_lost(done, failed):
    queue, files = WorkQueue(4, keep_going=True), []
    for name in "ab":
        request = Download(f"http://host/{name}", name)
        transfer = Transfer(request, Result(request), False, hosts=None)
        files.append(File(transfer, parse_url(request.url), file_url(name), None, ProgressTracker(None)))

    async def work():
        for index in done:
            files[index].withdraw()
        raise TransferError(Kind.FORBIDDEN, "it cannot be listed")

    queue.add_shared(files, work)
    await queue.wait()
    assert [index for index, file in enumerate(files) if file.transfer.result.error] == failed
