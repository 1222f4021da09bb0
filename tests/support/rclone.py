"""`rclone serve`, with its defaults, but for a brief directory cache, since tests write to its disk."""

import time

from tests.support.account import new_directory
from tests.support.daemon import Daemon, free_port
from tests.support.needs import need_program
from tests.support.place import Place
from tests.support.sshd import make_key, public_half
from tests.support.web import WebServer

_CACHE_SECONDS = 0.05  # at zero, rclone spins


class _CachedPlace(Place):
    def write_tree(self, files):
        written = super().write_tree(files)
        time.sleep(_CACHE_SECONDS)
        return written


def _new_place(server, origin):
    path = new_directory(server.root)
    time.sleep(_CACHE_SECONDS)
    return _CachedPlace(path, f"{origin}/{path.name}")


def _serve(server, protocol, *flags):
    own_files = ["--config=", f"--cache-dir={server.directory}/cache", f"--dir-cache-time={_CACHE_SECONDS}s"]
    return [need_program("rclone"), "serve", protocol, server.root, *own_files, *flags]


class RcloneWebdav(WebServer):
    def place(self, scheme="http"):
        return _new_place(self, self.origin(scheme))

    def is_ready(self):
        return "WebDav Server started" in self.log()

    def configure(self):
        addresses = [f"--addr=http://127.0.0.1:{self.port}", f"--addr=tls://127.0.0.1:{self.tls_port}"]
        return _serve(self, "webdav", *addresses, f"--cert={self.certificate}", f"--key={self.key}")


class RcloneSftp(Daemon):
    def __init__(self, directory):
        super().__init__(directory)
        self.root = new_directory(directory, "root")
        self._host_key, self._key = make_key(directory / "host_key"), make_key(directory / "key")
        self._known_hosts = directory / "known_hosts"
        self.settings = {"ssh": {"identity_file": str(self._key), "known_hosts": str(self._known_hosts)}}

    def place(self, scheme="sftp"):
        return _new_place(self, f"{scheme}://tester@127.0.0.1:{self.port}")

    def choose_ports(self):
        self.port = free_port()

    def is_ready(self):
        return "SFTP server listening" in self.log()

    def configure(self):
        self._known_hosts.write_text(f"[127.0.0.1]:{self.port} {public_half(self._host_key)}\n")
        keys = [f"--key={self._host_key}", f"--authorized-keys={self._key}.pub"]
        return _serve(self, "sftp", f"--addr=127.0.0.1:{self.port}", *keys)
