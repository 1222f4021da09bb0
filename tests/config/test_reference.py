"""The schema, the table of keys, the manual and the shipped files cannot drift apart."""

import re
import tomllib
from operator import attrgetter
from pathlib import Path

import pytest

from sluice import Settings, load_settings
from sluice.config.keys import KEYS

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/settings.md").read_text()


def test_every_field_of_the_settings_has_a_key():
    sections = {name: value for name, value in vars(Settings()).items() if hasattr(value, "_fields")}
    assert [f"{name}.{key}" for name, section in sections.items() for key in section._fields] == list(KEYS)


def test_the_manual_lists_every_key_with_its_default_scope_and_rule():
    def row(name, key):
        default = key.type.spell(attrgetter(name)(Settings()))
        return name, f"`{default}`" if default else "none", key.scope.value, key.rule.value

    documented = re.findall(r"^\| `(\w+\.\w+)` \| (.*?) \| (.*?) \| (.*?) \| .+ \|$", MANUAL, re.MULTILINE)
    assert documented == [row(name, key) for name, key in KEYS.items()]


def test_the_site_file_has_a_valid_example_of_every_key(site):
    shipped = (ROOT / "config/config.toml").read_text()
    site(re.sub(r"^# (?=\w+ = |\[hosts)", "", shipped, flags=re.MULTILINE))
    assert {name for table in load_settings().layers[0].values() for name in table} == set(KEYS)


def test_the_site_file_as_shipped_keeps_the_defaults_and_bounds_patience(site):
    site((ROOT / "config/config.toml").read_text())
    assert load_settings({"retry": {"upload_patience": "9 d"}}) == Settings()


@pytest.mark.parametrize("profile", sorted((ROOT / "config/profiles").iterdir()), ids=lambda path: path.name)
def test_each_profile_is_valid_and_in_the_manual(site, profile):
    site(profile.read_text(), f"conf.d/{profile.name}")
    assert load_settings().for_host("mover.example.org") != Settings()
    assert profile.name in MANUAL


def test_the_example_in_the_manual_is_valid():
    (example,) = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    assert load_settings(tomllib.loads(example)).for_host("a.example.org").limits.streams_per_host == 4
