"""What the servers share that export one directory over HTTP and HTTPS."""

from tests.support.account import new_directory
from tests.support.certificates import Authority
from tests.support.daemon import Daemon, free_port
from tests.support.place import Place


class WebServer(Daemon):
    def __init__(self, directory):
        super().__init__(directory)
        self.root = new_directory(directory, "root")
        self.authority = Authority(directory)
        self.certificate, self.key = self.authority.issue("server")
        self.settings = {"tls": {"ca_file": str(self.authority.ca_file)}}

    def choose_ports(self):
        self.port, self.tls_port = free_port(), free_port()

    def origin(self, scheme="http"):
        return f"{scheme}://127.0.0.1:{self.tls_port if scheme.endswith('s') else self.port}"

    def place(self, scheme="http"):
        path = new_directory(self.root)
        return Place(path, f"{self.origin(scheme)}/{path.name}")
