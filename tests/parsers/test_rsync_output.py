"""rsync's listings, its lines for the files that it handled, and its complaints."""

import contextlib
import os
import re
import stat as modes
import time

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sluice import Kind, TransferError
from sluice.transports.rsync.output import created_directories, entries, failure, handled, may_be_a_link
from tests.parsers.inputs import LAST_SECOND, MAX_SIZE, damaged, names, seeded

KINDS = {modes.S_IFREG: "file", modes.S_IFDIR: "directory", modes.S_IFLNK: "link", modes.S_IFIFO: "other"}
FILE_ACTIONS = (b">f+++++++++", b"<f.st......", b"cf...p.....", b".f         ", b".f...p.....")
NEW_DIRECTORY = b"cd+++++++++"
OTHER_ACTIONS = (b".d..t......", b"cL+++++++++", b"*deleting  ")

any_name = names(b" ", b" -> ", b"\n", b"\r", b"\\", b"\\#012", b"\xff", b"\n>f+++++++++ ")
paths = st.lists(any_name, min_size=1, max_size=2).map(b"/".join)


def printed(name):
    """As rsync prints a name in the C locale."""
    return re.sub(rb"[^\t -~]|\\(?=#\d{3})", lambda byte: b"\\#%03o" % byte[0][0], name)


@st.composite
def lines(draw):
    """A line of a listing, and what it tells."""
    kind, bits = draw(st.sampled_from([*KINDS])), draw(st.integers(0, 0o7777))
    name, seconds = draw(paths), draw(st.integers(0, LAST_SECOND))
    target = draw(paths) if kind == modes.S_IFLNK else None
    size = len(target) if target else draw(st.integers(0, MAX_SIZE))
    date = time.strftime("%Y/%m/%d %H:%M:%S", time.gmtime(seconds))
    start = f"{modes.filemode(kind | bits)} {size:14} {date} ".encode()
    line = start + printed(name + b" -> " + target if target else name) + b"\n"
    return line, (os.fsdecode(name), KINDS[kind], size, bits, seconds * 10**9, target and os.fsdecode(target))


@seeded
@given(st.lists(lines(), max_size=4))
def test_a_listing_is_read_as_printed(listing):
    found = entries(b"".join(line for line, _ in listing))
    told = [(name, stat.kind, stat.size, stat.mode, stat.mtime_ns, stat.target) for name, stat in found]
    assert told == [facts for _, facts in listing]


@seeded
@given(st.binary() | damaged(lines().map(lambda line: line[0]), b"0", b"99", b"9" * 5000, b"\n", b"\\#777"))
def test_any_output_is_an_entry_for_each_line_or_a_transfer_error(output):
    with contextlib.suppress(TransferError):
        found = [*entries(output)]
        assert len(found) == output.count(b"\n")
        assert all(name and 0 <= stat.mode <= 0o7777 for name, stat in found)


@pytest.mark.parametrize(
    "line",
    [
        b"-rw-r--r-- 1 10000/01/01 00:00:00 f",
        b"-rw-r--r-- 1 0000/01/01 00:00:00 f",
        b"-rw-r--r-- 1 2020/13/01 00:00:00 f",
        b"-rw-r--r-- 1 2020/00/01 00:00:00 f",
        pytest.param(b"-rw-r--r-- %s 2020/01/01 00:00:00 f" % (b"9" * 5000), id="5000 digits"),
        b"lrwxrwxrwx 1 2020/01/01 00:00:00 no target",
        b"lrwxrwxrwx 1 2020/01/01 00:00:00  -> no name",
    ],
)
def test_an_impossible_entry_is_refused(line):
    with pytest.raises(TransferError, match="malformed"):
        [*entries(line + b"\n")]


items = st.lists(
    st.tuples(st.sampled_from([*FILE_ACTIONS, NEW_DIRECTORY, *OTHER_ACTIONS]), paths), max_size=5
)


def itemized(items):
    return b"".join(b"%s %s%s\n" % (action, printed(name), b"/" * (b"d" in action)) for action, name in items)


@seeded
@given(items)
def test_itemized_names_are_read_as_printed_and_sorted_by_what_was_done(items):
    def named(*actions):
        return {os.fsdecode(name) for action, name in items if action in actions}

    output = itemized(items)
    assert handled(output) == named(*FILE_ACTIONS)
    assert handled(output, only_unchanged=True) == named(b".f         ", b".f...p.....")
    assert created_directories(output) == named(NEW_DIRECTORY)


@seeded
@given(st.binary() | damaged(items.map(itemized), b"\n", b"\\#", b"\\#777"))
@example(b">f+++++++++ \\#777\n")
def test_any_output_names_at_most_one_thing_a_line(output):
    files, directories = handled(output), created_directories(output)
    assert handled(output, only_unchanged=True) <= files
    assert len(files) + len(directories) <= len(output.split(b"\n")) and all(files | directories)


complaints = st.sampled_from(
    [
        b'rsync: [sender] link_stat "/f" failed: No such file or directory (2)\n',
        b'rsync: [receiver] write failed on "/f": No space left on device (28)\n',
        b"protocol version mismatch -- is your shell clean?\n",
    ]
)


@seeded
@given(st.binary() | damaged(complaints, b"\x1b[2J", b"x" * 5000), st.integers(-64, 255), st.booleans())
def test_any_complaint_becomes_one_short_line(stderr, status, push):
    error = failure(stderr, status, push)
    assert error.code == status and error.message.isprintable() and len(error.message) < 3100


@pytest.mark.parametrize(
    ("words", "kind", "is_link"),
    [
        ("Disk quota exceeded (122)", Kind.NO_SPACE, False),
        ("Disc quota exceeded (69)", Kind.NO_SPACE, False),
        ("Srmount error (69)", Kind.TRANSFER, False),
        ("Too many levels of symbolic links (40)", Kind.TRANSFER, True),
        ("Too many levels of symbolic links (62)", Kind.TRANSFER, True),
        ("Message too long (40)", Kind.TRANSFER, False),
        ("Timer expired (62)", Kind.TRANSFER, False),
    ],
)
def test_an_errno_means_what_it_does_on_the_server_be_that_linux_or_bsd(words, kind, is_link):
    error = failure(f'rsync: [receiver] write failed on "f": {words}\n'.encode(), 23, push=True)
    assert (error.kind, may_be_a_link(error)) == (kind, is_link)
