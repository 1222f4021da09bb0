import pytest

from sluice.config import files


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """Write a file under a private /etc/sluice."""
    directory = tmp_path / "etc"
    (directory / "conf.d").mkdir(parents=True)
    monkeypatch.delenv("SLUICE_CONFIG", raising=False)
    monkeypatch.setattr(files, "SITE_DIRECTORY", str(directory))

    def write(text, name="config.toml"):
        (directory / name).write_text(text)
        return directory / name

    return write
