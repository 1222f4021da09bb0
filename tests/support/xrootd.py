"""A real XRootD, speaking HTTP and HTTPS on one port."""

from tests.support.daemon import free_port
from tests.support.enclosure import enclosed
from tests.support.needs import need_program
from tests.support.web import WebServer

_INNER_PORT = 1094


class Xrootd(WebServer):
    """`checksums` are the algorithms that it offers. It has no way to bind to one address, so it is enclosed.

    It reports to a collector only under `xrd.report` or `xrootd.monitor`, and neither is set.
    """

    def __init__(self, directory, checksums="", config=""):
        super().__init__(directory)
        self._checksums, self._config = checksums, config
        self.key.chmod(0o400)

    def choose_ports(self):
        self.port = self.tls_port = free_port()

    def configure(self):
        (self.directory / "xrootd.conf").write_text(f"""
            xrd.port {_INNER_PORT}
            xrd.protocol XrdHttp:{_INNER_PORT} libXrdHttp.so
            xrd.network nodnr
            xrd.tls {self.certificate} {self.key}
            xrd.tlsca certfile {self.authority.ca_file}
            all.export /
            all.adminpath {self.directory}
            all.pidpath {self.directory}
            oss.localroot {self.root}
            {f"xrootd.chksum {self._checksums}" if self._checksums else ""}
            {self._config}
        """)
        command = [need_program("xrootd"), "-I", "v4", "-c", self.directory / "xrootd.conf"]
        return enclosed(self, _INNER_PORT, command)
