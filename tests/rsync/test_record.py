"""What a download recorded spares the upload work, and never costs it a byte."""

import json
import os
import shutil

import pytest

from tests.rsync.conftest import Mover, describe, patch
from tests.support.files import KIB, MIB, edit_by_mmap, read_tree, write_aged
from tests.support.place import Place

INPUT = {"input/big": 6 * MIB, "input/sub/same": 2 * MIB, "input/sub/edited": MIB, "input/small": 3 * KIB}
LITTLE = sum(INPUT.values()) // 50


async def fetch(mover, workdir):
    mover.place.write_tree(INPUT)
    record = {"download_record": str(workdir / "record")}
    await mover.get("input", workdir / "input", **record)
    return record


async def test_a_renamed_tree_takes_the_servers_input_as_its_basis(mover, workdir):
    record = await fetch(mover, workdir)
    before = describe(mover.place.path / "input")
    output = (workdir / "input").rename(workdir / "output")
    patch(output / "big", MIB)
    shutil.copy2(output / "sub/edited", output / "sub/new")
    patch(output / "sub/new")
    os.rename(output / "sub/new", output / "sub/edited")
    write_aged(output / "made", 5 * KIB)
    result = await mover.put(output, "output", **record)
    assert describe(mover.place.path / "output") == describe(output)
    assert result.moved < LITTLE
    assert describe(mover.place.path / "input") == before
    assert {(mover.place.path / name).stat().st_nlink for name in INPUT} == {1}


async def test_parts_of_a_tree_keep_their_basis_wherever_they_move(mover, workdir):
    record = await fetch(mover, workdir)
    (workdir / "output/deep").mkdir(parents=True)
    os.rename(workdir / "input/sub", workdir / "output/deep/other")
    os.rename(workdir / "input/big", workdir / "output/big")
    result = await mover.put(workdir / "output", "output", **record)
    assert mover.place.read_tree("output") == read_tree(workdir / "output")
    assert result.moved < LITTLE


async def test_the_basis_may_be_in_the_home_directory(mover, workdir):
    origin = "/".join(mover.place.base.split("/")[:3])
    home = Mover(Place(mover.place.path, f"{origin}/~/{mover.place.path.name}"), mover.layer)
    record = await fetch(home, workdir)
    output = (workdir / "input").rename(workdir / "output")
    assert (await home.put(output, "output", **record)).moved < LITTLE
    assert mover.place.read_tree("output") == read_tree(output)


async def test_an_input_that_changed_or_went_on_the_server_is_not_copied(mover, workdir):
    record = await fetch(mover, workdir)
    output = (workdir / "input").rename(workdir / "output")
    write_aged(mover.place.path / "input/big", bytes(6 * MIB), age=30)
    shutil.rmtree(mover.place.path / "input/sub")
    await mover.put(output, "output", **record)
    assert mover.place.read_tree("output") == read_tree(output)


async def test_an_earlier_output_of_the_same_size_and_time_is_replaced(mover, workdir):
    record = await fetch(mover, workdir)
    output = (workdir / "input").rename(workdir / "output")
    await mover.put(output, "output", **record)
    patch(mover.place.path / "output/big")
    await mover.put(output, "output", **record)
    assert mover.place.read_tree("output") == read_tree(output)


async def test_untouched_files_are_neither_sent_nor_replaced(mover, workdir):
    record = await fetch(mover, workdir)
    inodes = [(mover.place.path / name).stat().st_ino for name in INPUT]
    result = await mover.put(workdir / "input", "input", **record)
    assert (result.files, [(mover.place.path / name).stat().st_ino for name in INPUT]) == (len(INPUT), inodes)
    assert result.moved < 4 * KIB


@pytest.mark.parametrize("name", ["input", "output"])
async def test_an_edit_by_mmap_that_changes_no_time_goes_up(mover, tmpfs, name):
    record = await fetch(mover, tmpfs)
    output = (tmpfs / "input").rename(tmpfs / name)
    before = (output / "big").stat()
    edit_by_mmap(output / "big", MIB)
    assert (output / "big").stat().st_ctime_ns == before.st_ctime_ns, "tmpfs now keeps the times"
    result = await mover.put(output, name, **record)
    assert mover.place.read_tree(name) == read_tree(output)
    assert result.moved < LITTLE


@pytest.mark.parametrize("name", ["input", "output"])
async def test_an_input_that_was_replaced_by_one_of_its_size_and_time_is_not_used(mover, workdir, name):
    record = await fetch(mover, workdir)
    output = (workdir / "input").rename(workdir / name)
    patch(mover.place.path / "input/big", MIB)
    await mover.put(output, name, **record)
    assert mover.place.read_tree(name) == read_tree(output)


async def test_a_change_on_either_side_ends_the_skipping(mover, workdir):
    record = await fetch(mover, workdir)
    patch(workdir / "input/big")
    write_aged(mover.place.path / "input/small", bytes(3 * KIB), age=30)
    (mover.place.path / "input/sub/same").unlink()
    await mover.put(workdir / "input", "input", **record)
    assert mover.place.read_tree("input") == read_tree(workdir / "input")


async def test_a_file_that_was_still_young_is_recorded_without_proof(plain, workdir):
    plain.place.write("young", 100)
    future = (plain.place.path / "young").stat().st_mtime + 3600
    os.utime(plain.place.path / "young", (future, future))
    record = {"download_record": str(workdir / "record")}
    await plain.get("young", workdir / "young", **record)
    patch(plain.place.path / "young")
    await plain.put(workdir / "young", "young", **record)
    assert plain.place.read_tree()["young"] == (workdir / "young").read_bytes()


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.replace('"version":1', '"version":2'),
        lambda text: text.replace("127.0.0.1", "127.0.0.2"),
        lambda text: text[:40],
        lambda text: "[]\n\0\n" + json.dumps({"version": 1}),
    ],
    ids=["later version", "another server", "cut short", "nonsense"],
)
async def test_a_record_that_cannot_be_used_is_ignored(plain, workdir, damage):
    record = await fetch(plain, workdir)
    (workdir / "record").write_text(damage((workdir / "record").read_text()))
    output = (workdir / "input").rename(workdir / "output")
    result = await plain.put(output, "output", **record)
    assert plain.place.read_tree("output") == read_tree(output)
    assert result.moved >= result.size
