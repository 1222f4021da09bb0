"""Whether a batch uses the node cache. Its code is imported only where the site has turned it on."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from sluice.batch.transfer import Transfer
from sluice.errors import TransferError
from sluice.file_transfer.coordinator import Coordinator
from sluice.file_transfer.download import FileDownload
from sluice.file_transfer.operation import Operation
from sluice.metadata import Stat
from sluice.model import Result, Upload
from sluice.urls import LOCAL, Url

if TYPE_CHECKING:
    from sluice.cache.node_cache import NodeCache


class Caching:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._cache: NodeCache | None = None
        self._trouble: str | None = None

    def downloader(self, operation: Operation, size: int | None) -> Callable[..., FileDownload]:
        """`FileDownload`, or its twin that goes through the cache. `size` is the listed one, if any."""
        cache = self._cache_for(operation.url, operation.result)
        if not cache or not (size is None or cache.takes(size)):
            return FileDownload
        from sluice.cache.download import CachedDownload

        return functools.partial(CachedDownload, cache)

    def takes(self, transfer: Transfer, size: int) -> bool:
        """Whether a download of this size should go through the cache."""
        cache = None if transfer.upload else self._cache_for(transfer.source, transfer.result)
        return bool(cache and cache.takes(size))

    async def keep(self, transfer: Transfer, url: Url, path: str, sent: Stat) -> None:
        """Cache the file at `path`, which has been uploaded to `url`, if its request asks for that."""
        request, result = transfer.request, transfer.result
        if isinstance(request, Upload) and request.keep and (cache := self._cache_for(url, result)):
            from sluice.cache.keep import keep_upload

            await keep_upload(cache, Operation(self._coordinator, url, result), path, sent)

    def _cache_for(self, url: Url, result: Result) -> "NodeCache | None":
        """A cache that is on but cannot be used leaves a note in the result."""
        node, options = self._coordinator.settings.node, self._coordinator.options
        if not (node.directory and node.cache_size) or options.shared_account or options.dry_run:
            return None
        if url.origin is LOCAL:
            return None
        if not (self._cache or self._trouble):
            from sluice.cache.node_cache import NodeCache

            try:
                self._cache = NodeCache(self._coordinator, node.directory, node.cache_size)
            except TransferError as error:
                self._trouble = f"the node cache was not used: {error}"
        if self._trouble:
            result.note(self._trouble)
        return self._cache

    def close(self) -> None:
        if self._cache:
            self._cache.close()
