"""A real forwarding proxy."""

import re

from tests.support.daemon import Daemon, free_port
from tests.support.needs import need_program


class Tinyproxy(Daemon):
    """`config` lines are added to ours."""

    def __init__(self, directory, config=""):
        super().__init__(directory)
        self._config = config

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def requests(self):
        """The method and target of each request, oldest first."""
        return re.findall(r"Request \(file descriptor \d+\): (\w+) (\S+)", self.log())

    def choose_ports(self):
        self.port = free_port()

    def is_ready(self):
        return "Accepting connections" in self.log()

    def configure(self):
        lines = (f"Port {self.port}", "Listen 127.0.0.1", "Allow 127.0.0.1", "LogLevel Info", "Timeout 60")
        (self.directory / "tinyproxy.conf").write_text("\n".join((*lines, self._config, "")))
        return [need_program("tinyproxy"), "-d", "-c", self.directory / "tinyproxy.conf"]
