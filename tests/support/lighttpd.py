"""A real lighttpd with mod_webdav."""

from tests.support.needs import need_file, need_program
from tests.support.web import WebServer


class Lighttpd(WebServer):
    def configure(self):
        need_file("/usr/lib/lighttpd/mod_webdav.so", "lighttpd-mod-webdav")
        (self.directory / "lighttpd.conf").write_text(f"""
            server.modules = ("mod_webdav")
            server.bind = "127.0.0.1"
            server.port = {self.port}
            server.pid-file = "{self.pid_file}"
            server.document-root = "{self.root}"
            server.upload-dirs = ("{self.directory}")
            webdav.activate = "enable"
        """)
        return [need_program("lighttpd"), "-D", "-f", self.directory / "lighttpd.conf"]

    def is_ready(self):
        return "server started" in self.log()
