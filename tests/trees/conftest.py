import pytest

from tests.rsync.conftest import Mover, mover_on, restricted_mover_on
from tests.support.account import new_directory
from tests.support.place import Place

WITH_LINKS = ["sftp", "rsyncssh", "rrsync", "file"]


@pytest.fixture(params=[*WITH_LINKS, "dav"])
def mover(request, scratch):
    if request.param == "file":
        path = new_directory(scratch)
        return Mover(Place(path, f"file://{path}"), {})
    if request.param == "dav":
        nginx = request.getfixturevalue("nginx")
        return Mover(nginx.place("dav", "strict"), nginx.settings)
    sshd = request.getfixturevalue("sshd")
    if request.param == "sftp":
        return Mover(sshd.place(), sshd.settings)
    return restricted_mover_on(sshd) if request.param == "rrsync" else mover_on(sshd)


with_links = pytest.mark.parametrize("mover", WITH_LINKS, indirect=True)
