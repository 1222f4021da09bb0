"""What the real proxies share."""

from tests.support.daemon import Daemon, free_port


class Proxy(Daemon):
    """`config` lines are added to ours."""

    def __init__(self, directory, config=""):
        super().__init__(directory)
        self._config = config

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def choose_ports(self):
        self.port = free_port()
