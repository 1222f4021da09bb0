"""Seeded batches under faults, on every transport. docs/contributing.md has the command for a long run."""

import os
from collections import Counter

import pytest

from tests.chaos.play import Play
from tests.chaos.story import SITES, draw
from tests.faults.harness import shorten_backoff
from tests.support.account import new_directory
from tests.support.nginx import NO_LENGTHS
from tests.support.scripted_http import ScriptedHttp
from tests.support.scripted_sftp import ScriptedSftp

_ROUND = 2 * len(SITES)
_FIRST, _, _LAST = os.environ.get("SLUICE_TEST_SEEDS", f"0-{2 * _ROUND - 1}").partition("-")
SEEDS = range(int(_FIRST), int(_LAST or _FIRST) + 1)


@pytest.fixture
def servers(nginx, start_nginx, sshd, workdir):
    real = {"nginx": nginx, "nginx without lengths": start_nginx(server_lines=NO_LENGTHS), "sshd": sshd}
    with ScriptedHttp(new_directory(workdir)) as http, ScriptedSftp(new_directory(workdir)) as sftp:
        yield real | {"scripted http": http, "scripted sftp": sftp}


@pytest.mark.root
@pytest.mark.timeout(900)
@pytest.mark.parametrize("start", range(0, len(SEEDS), _ROUND))
def test_no_wrong_file_no_hang_and_no_false_success(servers, workdir, monkeypatch, start):
    shorten_backoff(monkeypatch)
    seeds, struck, faults = SEEDS[start : start + _ROUND], Counter(), []
    for seed in seeds:
        play = Play(draw(seed), servers, workdir)
        try:
            play.run()
        except AssertionError as fault:
            faults.append(f"{fault}\n    in {play.story}")
        struck += play.struck
        if play.judge.failures and not play.struck["login walls"]:
            struck["failed"] += 1
            print(f"seed {seed} failed after {dict(play.struck)}: {play.judge.failures[0]}")
    print(f"seeds {seeds[0]}-{seeds[-1]}: {dict(struck)}")
    assert not faults, "\n".join(faults)
    # But for a login wall, only a local disk that stays full should fail a batch.
    assert struck["failed"] <= max(len(seeds) // 5, 1)
