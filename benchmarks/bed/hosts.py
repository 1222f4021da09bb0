"""The client and the origin: namespaces, links, accounts and servers."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmarks import BenchmarkError

Side = Literal["client", "origin"]

# "routed" is one address that both cards reach. Unless a socket is bound, the route to it takes nic2.
SUBNETS = {"direct": 0, "50ms": 1, "nic1": 2, "nic2": 3, "150ms": 4, "routed": 5}
ROUND_TRIPS = {"50ms": 50, "150ms": 150}
CARDS: tuple[Literal["nic1", "nic2"], ...] = ("nic1", "nic2")
PORTS = {"http": 8080, "https": 8443, "davs": 8443, "sftp": 2222, "rsyncssh": 2222, "nraorsync": 2222}
ACCOUNTS = {"bench": 61001, "bench2": 61002}  # they exist only in the bed's own copy of /etc/passwd
LOGIN = "bench"
PROGRAMS = ("ip", "tc", "nginx", "sshd", "ssh-keygen", "openssl", "nsenter", "unshare", "setpriv")

_READY = "layout-1"  # raise it when a bed that is already up would no longer do
_STOCK_TCP = (
    "net.ipv4.tcp_rmem=4096 131072 6291456",
    "net.ipv4.tcp_wmem=4096 16384 4194304",
    "net.ipv4.tcp_no_metrics_save=1",  # no trial learns from the one before
    "net.ipv4.conf.all.rp_filter=2",
)
_NGINX = """\
load_module /usr/lib/nginx/modules/ngx_http_dav_ext_module.so;
user {login}; worker_processes 2; pid {etc}/nginx.pid; error_log {etc}/nginx.log;
events {{ worker_connections 4096; }}
http {{
  sendfile on; access_log off; client_max_body_size 0; client_body_buffer_size 1m;
  server {{
    listen {http}; listen {https} ssl; root {root};
    ssl_protocols TLSv1.3; ssl_certificate {etc}/tls.crt; ssl_certificate_key {etc}/tls.key;
    dav_methods PUT DELETE MKCOL MOVE; dav_ext_methods PROPFIND OPTIONS; create_full_put_path on;
    location /memory/ {{ client_body_temp_path {root}/memory/bodies; }}
    location /disk/ {{ client_body_temp_path {root}/disk/bodies; }}
    location /etc/ {{ return 403; }}
  }}
}}
"""
_SSHD = """\
Port {sftp}
HostKey {etc}/host_key
AuthorizedKeysFile {etc}/key.pub
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
Subsystem sftp internal-sftp
"""
# A bind mount on /etc/passwd would fall off as soon as someone ran useradd.
_WITH_ACCOUNTS = 'mount -t overlay -o "lowerdir=$0/accounts:/etc" accounts /etc && exec "$@"'


def address(link: str, side: Side = "origin") -> str:
    return f"10.77.{SUBNETS[link]}.{2 if side == 'origin' else 1}"


def call(*command: str | Path) -> str:
    with tempfile.TemporaryFile("w+") as output:  # a daemon would hold a pipe open
        status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        output.seek(0)
        text = output.read()
    if status:
        raise BenchmarkError(f"{' '.join(map(str, command))} failed: {' '.join(text.split())}")
    return text


@dataclass(frozen=True)
class Bed:
    name: str
    parent: Path

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,30}", self.name):
            raise BenchmarkError(f"a bed's name is up to 31 letters, digits and dashes, not {self.name!r}")
        if not re.fullmatch(r"[\w./-]+", str(self.parent)):
            raise BenchmarkError(f"choose a bed directory with no spaces or punctuation, not {self.parent}")
        if os.geteuid():
            raise BenchmarkError("the test bed needs root; without it, use `python -m benchmarks server URL`")

    @property
    def root(self) -> Path:
        return self.parent / f"sluice-bed-{self.name}"

    @property
    def etc(self) -> Path:
        return self.root / "etc"

    @property
    def memory(self) -> Path:
        return self.root / "memory"

    @property
    def disk(self) -> Path:
        return self.root / "disk"

    @property
    def is_up(self) -> bool:
        return (self.etc / _READY).exists() and self._namespace_file("origin").exists()

    @property
    def origin_counters(self) -> Path:
        return Path("/proc", (self.etc / "nginx.pid").read_text().strip(), "net/dev")

    def namespace(self, side: Side) -> str:
        return f"{self.name}-{side}"

    def enter(self, side: Side, account: str | None = None) -> list[str]:
        """The words before a command that run it on one host."""
        words = ["nsenter", f"--net={self._namespace_file(side)}", "unshare", "--mount"]
        words += ["sh", "-c", _WITH_ACCOUNTS, str(self.etc)]
        if account:
            words += ["setpriv", f"--reuid={account}", f"--regid={account}", "--clear-groups"]
        return words

    def ip(self, side: Side, words: str) -> None:
        call("ip", "-n", self.namespace(side), *words.split())

    def restore_card(self, card: str) -> None:
        self.ip("client", f"link set {card} up")
        metric = CARDS[::-1].index(card)
        self.ip("client", f"route replace {address('routed')} via {address(card)} metric {metric}")

    def up(self) -> None:
        if missing := [program for program in PROGRAMS if not shutil.which(program)]:
            raise BenchmarkError(f"the test bed needs {', '.join(missing)}: see docs/benchmarks.md")
        self.down()
        if self._namespace_file("client").exists() or self._namespace_file("origin").exists():
            raise BenchmarkError(f"the name {self.name} is taken outside {self.parent}: change --bed")
        try:
            self._make_directories()
            self._make_credentials()
            self._make_links()
            self._start_servers()
        except BaseException:
            self.down()
            raise
        (self.etc / _READY).touch()

    def down(self) -> None:
        if not self.root.exists():
            return
        for side in ("client", "origin"):
            if self._namespace_file(side).exists():
                for pid in call("ip", "netns", "pids", self.namespace(side)).split():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(int(pid), signal.SIGKILL)
                call("ip", "netns", "delete", self.namespace(side))
        if self.memory.is_mount():
            call("umount", "--lazy", self.memory)
        shutil.rmtree(self.root)

    def _namespace_file(self, side: Side) -> Path:
        return Path("/run/netns", self.namespace(side))

    def _make_directories(self) -> None:
        for directory in (self.etc / "accounts", self.memory, self.disk):
            directory.mkdir(parents=True)
        call("mount", "-t", "tmpfs", "-o", "size=90%,nr_inodes=0,mode=755", "sluice-bed", self.memory)

    def _make_credentials(self) -> None:
        etc = self.etc
        users = [f"{name}:*:{uid}:{uid}::{self.memory}:/bin/sh\n" for name, uid in ACCOUNTS.items()]
        groups = [f"{name}:x:{uid}:\n" for name, uid in ACCOUNTS.items()]
        (etc / "accounts/passwd").write_text("".join(users) + Path("/etc/passwd").read_text())
        (etc / "accounts/group").write_text("".join(groups) + Path("/etc/group").read_text())
        for key in ("key", "host_key"):
            call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", etc / key)
        hosts = ",".join(f"[{address(link)}]:{PORTS['sftp']}" for link in SUBNETS)
        (etc / "known_hosts").write_text(f"{hosts} {(etc / 'host_key.pub').read_text().strip()}\n")
        names = ",".join(f"IP:{address(link)}" for link in SUBNETS)
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365"
        subject = ("-subj", "/CN=origin", "-addext", f"subjectAltName={names}")
        call(*request.split(), *subject, "-keyout", etc / "tls.key", "-out", etc / "tls.crt")

    def _make_links(self) -> None:
        sides: tuple[Side, Side] = ("client", "origin")
        client = self.namespace("client")
        for side in sides:
            call("ip", "netns", "add", self.namespace(side))
            call(*self.enter(side), "sysctl", "-qw", *_STOCK_TCP)
            self.ip(side, "link set lo up")
        for link in ("direct", *CARDS):
            self.ip("origin", f"link add {link} type veth peer name {link} netns {client}")
        for link, delay in ROUND_TRIPS.items():
            script = Path(__file__).with_name("delayline.py")
            call(*self.enter("origin"), sys.executable, "-I", script, link, client, str(delay))
        for side in sides:
            for link in ("direct", *CARDS, *ROUND_TRIPS):
                self.ip(side, f"address add {address(link, side)}/24 dev {link}")
                self.ip(side, f"link set {link} addrgenmode none")  # no IPv6 chatter in the counters
                self.ip(side, f"link set {link} up txqueuelen 10000")
            for card in CARDS:
                shaping = f"qdisc add dev {card} root tbf rate 1gbit burst 1mb latency 20ms"
                call("tc", "-n", self.namespace(side), *shaping.split())
        self.ip("origin", f"address add {address('routed')}/32 dev lo")
        for card in CARDS:
            self.restore_card(card)

    def _start_servers(self) -> None:
        for name, template in (("nginx.conf", _NGINX), ("sshd.conf", _SSHD)):
            (self.etc / name).write_text(template.format(etc=self.etc, root=self.root, login=LOGIN, **PORTS))
        Path("/run/sshd").mkdir(exist_ok=True)
        call(*self.enter("origin"), "nginx", "-c", self.etc / "nginx.conf")
        sshd = str(shutil.which("sshd"))  # it insists on an absolute path
        call(*self.enter("origin"), sshd, "-f", self.etc / "sshd.conf", "-E", self.etc / "sshd.log")
