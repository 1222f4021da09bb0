"""Event loops that make single attempts, in this process or in others."""
