"""This checkout, as users get it."""

import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def build_wheel(directory):
    command = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={directory}"]
    subprocess.run(command, cwd=CHECKOUT, check=True, capture_output=True)
    return next(directory.glob("*.whl"))
