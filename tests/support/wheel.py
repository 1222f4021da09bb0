"""This checkout, as users get it."""

import re
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def build_wheel(directory):
    command = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={directory}"]
    subprocess.run(command, cwd=CHECKOUT, check=True, capture_output=True)
    return next(directory.glob("*.whl"))


def write_constraints(directory):
    """The lock's versions, without the hashes that would make pip demand one for every file."""
    locked = dict(re.findall(r"^([\w.-]+)==(\S+)", (CHECKOUT / "requirements.lock").read_text(), re.M))
    path = directory / "constraints.txt"
    path.write_text("".join(f"{name}=={version}\n" for name, version in locked.items()))
    return path
