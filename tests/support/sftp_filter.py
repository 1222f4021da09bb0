"""Gives OpenSSH's sftp-server the quirks of other servers. sshd runs it: sftp_filter.py QUIRKS SERVER.

QUIRKS is a JSON file that maps the name of each quirk to its value, mostly the status of its refusal.
"""

import fcntl
import json
import os
import struct
import subprocess
import sys
import time

INIT, VERSION, OPEN, CLOSE, READ, WRITE, LSTAT, FSTAT, SETSTAT, FSETSTAT, OPENDIR = range(1, 12)
REMOVE, STAT, RENAME, STATUS, HANDLE, ATTRS, EXTENDED = 13, 17, 18, 101, 102, 105, 200
FOR_WRITING, TRUNCATE, EXCLUSIVE = 0x2, 0x10, 0x20
KINDS = {
    b"posix-rename@openssh.com": RENAME,
    b"fsync@openssh.com": "fsync",
    b"statvfs@openssh.com": "statvfs",
}
REFUSED_KINDS = {
    "no_rename": (RENAME,),
    "no_remove": (REMOVE,),
    "no_fstat": (FSTAT,),
    "no_stat": (STAT, LSTAT),
    "no_setstat": (SETSTAT, FSETSTAT),
    "no_listing": (OPENDIR,),
    "no_fsync": ("fsync",),
    "no_statvfs": ("statvfs",),
}


def string(data):
    return len(data).to_bytes(4) + data


def split(data):
    end = 4 + int.from_bytes(data[:4])
    return data[4:end], data[end:]


def receive(stream):
    return stream.read(int.from_bytes(stream.read(4))) or sys.exit()


class Filter:
    def __init__(self, quirks, command):
        self.quirks = quirks
        self.offsets = {}  # of each open file, where it would go on
        self.server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(self, packet):
        self.server.stdin.write(string(packet))
        self.server.stdin.flush()
        return receive(self.server.stdout)

    def answer(self, packet):
        if packet[0] == INIT:
            greeting = self.ask(packet)
            return greeting[:5] if "no_extensions" in self.quirks else greeting
        kind, (first, rest) = packet[0], split(packet[5:])
        if kind == EXTENDED:
            kind, (first, rest) = KINDS.get(first), split(rest)
        for quirk in self.offences(kind, first, rest):
            if quirk in self.quirks:
                return (
                    bytes([STATUS])
                    + packet[1:5]
                    + self.quirks[quirk].to_bytes(4)
                    + string(b"no")
                    + string(b"en")
                )
        if kind == "fsync":
            time.sleep(self.quirks.get("slow_fsync", 0))
        reply = self.ask(self.altered(packet, kind, first, rest))
        self.keep_track(kind, first, rest, reply)
        if "no_sizes" in self.quirks and reply[0] == ATTRS:
            return reply[:5] + (int.from_bytes(reply[5:9]) & ~1).to_bytes(4) + reply[17:]
        return reply

    def offences(self, kind, first, rest):
        yield from (quirk for quirk, kinds in REFUSED_KINDS.items() if kind in kinds)
        flags = int.from_bytes(rest[:4]) if kind == OPEN else 0
        exists = kind in (OPEN, RENAME) and os.path.exists(first)
        conditions = {
            "one_open_file": kind in (OPEN, OPENDIR) and self.offsets,
            "a_hundred_open_files": kind == OPEN and len(self.offsets) >= 100,
            "no_second_open": flags & FOR_WRITING and exists,
            "no_dot_files": flags & FOR_WRITING and os.path.basename(first).startswith(b"."),
            "no_exclusive_open": flags & EXCLUSIVE,
            "no_rename_of_real_files": kind == RENAME and exists,
            "no_rename_over_a_file": kind == RENAME and os.path.exists(split(rest)[0]),
            "only_in_order": kind in (READ, WRITE) and int.from_bytes(rest[:8]) > self.offsets.get(first, 0),
        }
        yield from (quirk for quirk, holds in conditions.items() if holds)

    def altered(self, packet, kind, first, rest):
        head = packet[: len(packet) - len(rest)]
        if kind == OPEN and "empties_at_each_open" in self.quirks and rest[3] & FOR_WRITING:
            return head + (int.from_bytes(rest[:4]) | TRUNCATE).to_bytes(4) + rest[4:]
        if kind == READ and "short_reads" in self.quirks:
            return head + rest[:8] + min(int.from_bytes(rest[8:]), self.quirks["short_reads"]).to_bytes(4)
        return packet

    def keep_track(self, kind, first, rest, reply):
        if reply[0] == HANDLE:
            self.offsets[split(reply[5:])[0]] = 0
        elif kind == CLOSE:
            self.offsets.pop(first, None)
        elif kind in (READ, WRITE) and first in self.offsets:
            self.offsets[first] = max(self.offsets[first], sum(struct.unpack(">QI", rest[:12])))


def main():
    with open(sys.argv[1]) as file:
        quirks = json.load(file)
        if "one_session" in quirks:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
        server = Filter(quirks, sys.argv[2:])
        while True:
            sys.stdout.buffer.write(string(server.answer(receive(sys.stdin.buffer))))
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
