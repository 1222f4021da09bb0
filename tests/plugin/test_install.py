"""Installed outside the checkout, with only its declared dependencies, the plugin works."""

import shutil
import subprocess
import sys

import pytest

from tests.support.files import MIB
from tests.support.isolation import MACHINE_ENVIRONMENT
from tests.support.needs import need_program
from tests.support.plugin import toml
from tests.support.wheel import CHECKOUT, build_wheel, write_constraints


def git_url(directory):
    """A repository of the files as they are now, committed or not."""
    shutil.copytree(CHECKOUT, directory, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    git = [need_program("git"), "-C", directory, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in ("init", "add .", "commit --message=test"):
        subprocess.run([*git, *command.split()], check=True, capture_output=True)
    return f"git+file://{directory}"


@pytest.mark.timeout(300)
@pytest.mark.parametrize("source", [build_wheel, git_url])
def test_a_fresh_install_moves_a_mixed_batch_both_ways(
    source, starter, nginx, sshd, disk, site_file, workdir
):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", workdir / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", workdir / "venv", "install", "--quiet", "--no-compile"]
    wanted = ["--constraint", write_constraints(workdir), source(workdir / "source")]
    subprocess.run([*pip, *wanted], check=True, env=MACHINE_ENVIRONMENT)
    starter.command = [workdir / "venv/bin/sluice-plugin"]

    site_file.write_text(toml(nginx.settings))
    starter.bring_key(sshd)
    places = {"a": nginx.place("https"), "b": sshd.place(), "c": sshd.place("rsyncssh"), "d": disk}
    contents = {name: place.write(name, 5 * MIB) for name, place in places.items()}
    starter.download(*(place.url(name) for name, place in places.items())).succeeded()
    ads = (f'[ url = "{places[name].url("back")}"; localfilename = "{name}" ]' for name in places)
    starter.call("".join(ads), "-upload").succeeded()
    assert {name: (place.path / "back").read_bytes() for name, place in places.items()} == contents
