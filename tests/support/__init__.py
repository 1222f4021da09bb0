"""Real servers, files and accounts for tests. The fixtures are in tests/conftest.py."""

import pytest

pytest.register_assert_rewrite("tests.support.plugin")
