"""Requests become files here: trees are expanded, and each file is handed to the coordinator."""
