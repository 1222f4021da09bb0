"""Real servers, files and accounts for tests. The fixtures are in tests/conftest.py."""
