"""Finds out whether a server takes a file under a temporary name and renames it, before much is sent."""

import asyncio
import functools
from collections import defaultdict

from sluice.errors import Kind, TransferError
from sluice.features import Feature, all_but
from sluice.file_transfer.leftovers import Leftovers
from sluice.file_transfer.operation import CLEAN_UP_SECONDS, Operation, briefly
from sluice.file_transfer.refusals import Refused, retry_until_refused
from sluice.hosts.host import Host, HostFault
from sluice.metadata import Stat
from sluice.storage.partial import unique_name
from sluice.storage.pieces import Nothing
from sluice.tasks import with_grace
from sluice.transports.contract import Transport, UploadSession
from sluice.urls import Url

_EMPTY = Stat("file", 0, mode=0o600)
_BARE = all_but(Feature.EXTRAS)


class _Asked:
    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.is_sure = False
        self.times = 0
        self.refusal: Refused | None = None


class TemporaryNames:
    """Renaming what is not there leaves nothing behind, so that comes first. Unless its answer is sure, a
    rehearsal with an empty file follows. A host's first small file is its own rehearsal."""

    def __init__(self, leftovers: Leftovers) -> None:
        self.leftovers = leftovers
        self._asked: defaultdict[Host, _Asked] = defaultdict(_Asked)

    async def check(self, operation: Operation, directory: Url, is_large: bool) -> None:
        """Raises the server's refusal. The operation's URL is the file's, or its tree's."""
        asked, support = self._asked[operation.host], operation.host.support
        if asked.is_sure:
            return
        revision, once = support.revision, operation.without_retries()
        async with asked.lock:
            if revision != support.revision and Feature.TEMPORARY_NAMES not in support.allowed:
                raise _refusal()
            if asked.refusal:
                raise asked.refusal.reworded(asked.refusal.message)
            try:
                if not asked.is_sure:
                    # A broken ssh connection is never a refusal, and the plain way would empty the old file.
                    ask = functools.partial(self._ask, once, asked, directory, is_large)
                    await retry_until_refused(operation, ask, is_needless=not operation.host.traits.ssh)
            except Refused as refusal:  # asking again would take long, or leave more that cannot be removed
                asked.refusal = refusal
                raise

    async def _ask(self, once: Operation, asked: _Asked, directory: Url, is_large: bool) -> None:
        asked.times += 1
        nothing, nowhere = (directory.child(unique_name(once.url.name)) for _ in range(2))
        if (answer := await once.call(Transport.can_rename, nothing, nowhere)) is False:
            raise _refusal()
        if answer or Feature.TEMPORARY_NAMES in once.host.support.proven:
            asked.is_sure = True
        elif is_large or asked.times > 1:
            replacing = is_large and await _may_be_there(once)
            await with_grace(self._rehearse(once, nothing, nowhere, replacing), CLEAN_UP_SECONDS)
            asked.is_sure = True

    def is_sure_of(self, host: Host) -> bool:
        return self._asked[host].is_sure

    async def are_taken(self, operation: Operation) -> bool:
        """For the files of the tree at the operation's URL."""
        try:
            await self.check(operation, operation.url, is_large=False)
        except TransferError as error:
            return error.passing  # each file will find out
        return True

    async def _rehearse(self, operation: Operation, first: Url, second: Url, replacing: bool) -> None:
        made = {
            url: UploadSession(url, _EMPTY, self.leftovers.adopt(url), features=_BARE)
            for url in (first, second)
        }
        try:
            for url in (first, second) if replacing else (first,):
                lease = await operation.host.streams.brief()
                await operation.attempt(lease, Transport.put_part, Nothing(), made[url])
            await _commit(operation, UploadSession(second, _EMPTY, first))
            del made[first]
        finally:
            for session in made.values():
                if not await briefly(operation.call(Transport.abort, session)):
                    self.leftovers.abort_later(operation, session)


async def _commit(operation: Operation, session: UploadSession) -> None:
    try:
        await operation.call(Transport.commit, session)
    except TransferError as error:
        if error.passing or isinstance(error, HostFault):
            raise
        raise Refused(Kind.UNSUPPORTED, f"a rename fails: {error}", code=error.code) from None


async def _may_be_there(operation: Operation) -> bool:
    try:
        await operation.stat()
    except TransferError as error:
        return error.kind is not Kind.NOT_FOUND
    return True


def _refusal() -> TransferError:
    return TransferError(Kind.UNSUPPORTED, "the server does not rename files")
