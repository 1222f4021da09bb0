"""Times Sluice beside its peers, and checks every byte. See docs/benchmarks.md."""


class BenchmarkError(Exception):
    """A problem that one line explains."""
