"""Runs a command as on a file system that lacks some calls: lacking_calls.py ERRNO NAME,NAME COMMAND..."""

import ctypes
import os
import platform
import struct
import sys

_NUMBERS = {  # on x86_64, then on aarch64
    "flock": (73, 32),
    "fsync": (74, 82),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fstatfs": (138, 44),
    "utimensat": (280, 88),
    "splice": (275, 76),
    "sync_file_range": (277, 84),
    "copy_file_range": (326, 285),
}
_LOAD_NUMBER, _SKIP_UNLESS_EQUAL, _RETURN = 0x20, 0x15, 0x06
_FAIL, _ALLOW = 0x50000, 0x7FFF0000
_SET_SECCOMP, _FILTER, _NO_NEW_PRIVILEGES = 22, 2, 38


def main(code, names, *command):
    steps = [(_LOAD_NUMBER, 0, 0, 0)]
    for name in names.split(","):
        if number := _NUMBERS[name][["x86_64", "aarch64"].index(platform.machine())]:
            steps += [(_SKIP_UNLESS_EQUAL, 0, 1, number), (_RETURN, 0, 0, _FAIL | int(code))]
    steps.append((_RETURN, 0, 0, _ALLOW))
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    assert not prctl(_NO_NEW_PRIVILEGES, word(1), word(0), word(0), word(0))
    assert not prctl(_SET_SECCOMP, word(_FILTER), struct.pack("HP", len(steps), ctypes.addressof(program)))
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
