"""Settings: their keys, their layers and how their values are spelled."""

import os
from collections.abc import Mapping

from sluice.config.schema import Settings


def load_settings(*layers: str | os.PathLike[str] | Mapping[str, object]) -> Settings:
    """Read the site's settings, then each layer (a TOML file, or tables as TOML would give them) on top."""
    return Settings()
