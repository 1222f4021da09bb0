"""Requests become files here: trees are expanded, and each file is queued, moved and accounted for."""
