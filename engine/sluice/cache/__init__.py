"""The node cache on disk. docs/cache.md describes the format."""

FORMAT = 1
NAME = f"cache-v{FORMAT}"
