import contextlib
import os

import pytest

from sluice import TransferError
from sluice.config.schema import Node
from sluice.nodelocal.sets import Sets, prune_nodelocal
from sluice.storage.node_directory import for_each_user, private_directory

OTHER, ANOTHER = 54321, 54322


@pytest.fixture
def mine(node):
    return node / f"user-{os.geteuid()}"


def make_user_directory(node, uid):
    path = node / f"user-{uid}"
    path.mkdir(mode=0o700)
    os.chown(path, uid, uid)
    return path


def keep_a_set(user_directory):
    with contextlib.closing(Sets(user_directory, lifetime=60)) as sets:
        staged = sets.stage()
        (staged / "f").write_text("kept")
        sets.commit("s", staged, writer=None)


def test_the_directory_is_made_private(node, mine):
    assert private_directory(str(node)) == private_directory(str(node)) == str(mine)
    assert mine.stat().st_mode & 0o777 == 0o700


@pytest.mark.root
def test_a_directory_that_another_user_planted_is_refused(node, mine):
    make_user_directory(node, OTHER).rename(mine)
    with pytest.raises(TransferError, match=rf"belongs to another user \(uid {OTHER}\).*remove it"):
        private_directory(str(node))


def test_a_link_in_its_place_is_refused(node, mine):
    (node / "elsewhere").mkdir(mode=0o700)
    mine.symlink_to("elsewhere")
    with pytest.raises(TransferError, match="is not a directory"):
        private_directory(str(node))


def test_a_directory_that_is_open_to_others_is_refused(node, mine):
    mine.mkdir()
    mine.chmod(0o770)
    with pytest.raises(TransferError, match="is open to other users"):
        private_directory(str(node))


def test_a_node_directory_that_is_missing_or_not_sticky_is_refused_with_the_fix(node):
    node.chmod(0o777)
    for path in (node, node / "missing"):
        with pytest.raises(TransferError, match=f"install -d -o root -m 1777 {path}"):
            private_directory(str(path))


def test_pruning_removes_only_what_has_expired(node):
    keep_a_set(private_directory(str(node)))
    assert prune_nodelocal(Node(str(node))) == 0 and list(node.rglob("f"))
    assert prune_nodelocal(Node(str(node), nodelocal_lifetime=0)) == 1 and not list(node.rglob("f"))
    assert prune_nodelocal(Node()) == 0


@pytest.mark.root
def test_root_prunes_for_every_user(node):
    for uid in (OTHER, ANOTHER):
        make_user_directory(node, uid)
    for_each_user(str(node), keep_a_set)
    assert {path.stat().st_uid for path in node.rglob("f")} == {OTHER, ANOTHER}
    assert prune_nodelocal(Node(str(node), nodelocal_lifetime=0)) == 2
    assert not list(node.rglob("f")) and os.geteuid() == 0


@pytest.mark.root
def test_a_users_link_does_not_lead_root_to_anothers_files(node):
    victim = make_user_directory(node, ANOTHER) / "nodelocal-v1/precious/old"
    victim.mkdir(parents=True)
    os.utime(victim, (0, 0))
    trap = make_user_directory(node, OTHER) / "nodelocal-v1"
    trap.mkdir()
    (trap / "work").symlink_to(victim.parent)
    prune_nodelocal(Node(str(node)))
    assert victim.exists()
