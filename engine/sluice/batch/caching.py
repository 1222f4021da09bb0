"""Whether a batch uses the node cache. Its code is imported only where the site has turned it on."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from sluice.batch.errand import Errand
from sluice.errors import TransferError
from sluice.metadata import Stat
from sluice.model import Result, Upload
from sluice.scheduling.coordinator import Coordinator
from sluice.scheduling.download import FileDownload
from sluice.scheduling.job import Job
from sluice.urls import LOCAL, Url

if TYPE_CHECKING:
    from sluice.scheduling.cache.node_cache import NodeCache


class Caching:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._cache: NodeCache | None = None
        self._trouble: str | None = None

    def downloader(self, job: Job, size: int | None) -> Callable[..., FileDownload]:
        """`FileDownload`, or its twin that goes through the cache. `size` is the listed one, if any."""
        cache = self._cache_for(job.url, job.result)
        if not cache or not (size is None or cache.takes(size)):
            return FileDownload
        from sluice.scheduling.cache.download import CachedDownload

        return functools.partial(CachedDownload, cache)

    def takes(self, errand: Errand, size: int) -> bool:
        """Whether a download of this size should go through the cache."""
        cache = None if errand.upload else self._cache_for(errand.source, errand.result)
        return bool(cache and cache.takes(size))

    async def keep(self, errand: Errand, url: Url, path: str, sent: Stat) -> None:
        """Cache the file at `path`, which has been uploaded to `url`, if its request asks for that."""
        request, result = errand.request, errand.result
        if isinstance(request, Upload) and request.keep and (cache := self._cache_for(url, result)):
            from sluice.scheduling.cache.keep import keep_upload

            await keep_upload(cache, Job(self._coordinator, url, result), path, sent)

    def _cache_for(self, url: Url, result: Result) -> "NodeCache | None":
        """A cache that is on but cannot be used leaves a note in the result."""
        node, options = self._coordinator.settings.node, self._coordinator.options
        if not (node.directory and node.cache_size) or options.shared_account or options.dry_run:
            return None
        if url.origin is LOCAL:
            return None
        if not (self._cache or self._trouble):
            from sluice.scheduling.cache.node_cache import NodeCache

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
