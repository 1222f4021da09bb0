"""A real WsgiDAV, which speaks only plain HTTP."""

import sys

from tests.support.daemon import is_listening
from tests.support.web import WebServer


class Wsgidav(WebServer):
    def configure(self):
        options = ["--host=127.0.0.1", f"--port={self.port}", f"--root={self.root}", "--auth=anonymous"]
        return [sys.executable, "-m", "wsgidav.server.server_cli", *options, "--no-config"]

    def is_ready(self):
        return is_listening(self.port)
