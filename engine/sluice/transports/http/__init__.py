"""HTTP and WebDAV, on aiohttp."""
