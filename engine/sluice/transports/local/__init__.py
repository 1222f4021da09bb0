"""This machine's own file systems."""
