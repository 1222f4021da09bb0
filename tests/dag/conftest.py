import pytest

from tests.cli.conftest import sluice, start_sluice  # noqa: F401
from tests.support.account import hand_over


@pytest.fixture
def files(workdir):
    """Write executable text files in the directory where `sluice` runs."""

    def write(texts):
        for name, text in texts.items():
            (workdir / name).parent.mkdir(exist_ok=True)
            (workdir / name).write_bytes(text.encode())
            (workdir / name).chmod(0o755)
        hand_over(workdir)

    return write
