"""The engine's own policies for many jobs at once, against a model of a server and its link."""
