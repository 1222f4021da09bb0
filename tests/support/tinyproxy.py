"""A real forwarding proxy."""

import re

from tests.support.needs import need_program
from tests.support.proxy import Proxy


class Tinyproxy(Proxy):
    def requests(self):
        """The method and target of each request, oldest first."""
        return re.findall(r"Request \(file descriptor \d+\): (\w+) (\S+)", self.log())

    def is_ready(self):
        return "Accepting connections" in self.log()

    def configure(self):
        lines = (f"Port {self.port}", "Listen 127.0.0.1", "Allow 127.0.0.1", "LogLevel Info", "Timeout 60")
        (self.directory / "tinyproxy.conf").write_text("\n".join((*lines, self._config, "")))
        return [need_program("tinyproxy"), "-d", "-c", self.directory / "tinyproxy.conf"]
