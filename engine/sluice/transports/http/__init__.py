"""HTTP, on aiohttp."""
