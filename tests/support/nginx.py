"""A real nginx that speaks HTTP, HTTPS and WebDAV."""

import json
import urllib.request
from dataclasses import dataclass

from tests.support.account import hand_over, new_directory
from tests.support.certificates import Authority
from tests.support.daemon import Daemon, free_port
from tests.support.needs import need_file, need_program
from tests.support.place import Place

TOKEN = "test-token-5ecre7"
DAV = "dav_methods PUT DELETE MKCOL COPY MOVE; dav_ext_methods PROPFIND OPTIONS;"
NO_LENGTHS = "ssi on; ssi_types *; chunked_transfer_encoding off;"  # each body ends with its connection
AREAS = {
    "open": f"{DAV} create_full_put_path on;",
    "strict": DAV,  # a PUT needs its collection to exist
    "token": f'{DAV} create_full_put_path on; if ($http_authorization != "Bearer {TOKEN}") {{ return 401; }}',
    "readonly": "dav_ext_methods PROPFIND OPTIONS;",
    "putonly": "dav_methods PUT; create_full_put_path on;",  # no MOVE, MKCOL or PROPFIND
}


@dataclass(frozen=True)
class Access:
    """A line of the access log. A header that was not sent is an empty string."""

    method: str
    uri: str  # as it was on the wire
    status: int
    sent: int  # bytes of the body
    connection: int
    client: str
    range: str
    authorization: str
    user_agent: str


_LOG_FORMAT = (
    '{"method":"$request_method","uri":"$request_uri","status":$status,"sent":$body_bytes_sent,'
    '"connection":$connection,"client":"$remote_addr","range":"$http_range",'
    '"authorization":"$http_authorization","user_agent":"$http_user_agent"}'
)


class Nginx(Daemon):
    """`server_lines` go in the server block, `http_lines` in the http block."""

    token = TOKEN

    def __init__(self, directory, server_lines="", http_lines=""):
        super().__init__(directory)
        self._program = need_program("nginx", "nginx-light")
        self._module = need_file(
            "/usr/lib/nginx/modules/ngx_http_dav_ext_module.so", "libnginx-mod-http-dav-ext"
        )
        self._server_lines, self._http_lines = server_lines, http_lines
        self.root = directory / "root"
        for area in AREAS:
            (self.root / area).mkdir(parents=True)
        hand_over(self.root)
        self.authority = Authority(directory)
        self.ca_file = self.authority.ca_file
        self._certificate, self._key = self.authority.issue("server")

    @property
    def settings(self):
        """A layer for `load_settings` that trusts this server, and accepts its trees."""
        return {"tls": {"ca_file": str(self.ca_file)}, "dav": {"no_dot_files": True}}

    def origin(self, scheme="http"):
        return f"{scheme}://127.0.0.1:{self.tls_port if scheme.endswith('s') else self.port}"

    def place(self, scheme="http", area="open"):
        """A new empty directory in one of AREAS. The scheme may name a token, as in `name+https`."""
        path = new_directory(self.root / area)
        return Place(path, f"{self.origin(scheme)}/{area}/{path.name}")

    def requests(self, place=None):
        """The finished requests, oldest first; with a place, only those under it."""
        # nginx logs after it has replied. It has one thread, so one more reply means that the log is written.
        urllib.request.urlopen(f"{self.origin()}/ping").close()
        lines = (self.directory / "access.log").read_text(errors="replace").split("\n")[:-1]
        prefix = f"/{place.path.relative_to(self.root)}" if place else ""
        return [access for line in lines if (access := Access(**json.loads(line))).uri.startswith(prefix)]

    def choose_ports(self):
        self.port, self.tls_port = free_port(), free_port()

    def configure(self):
        temporary = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.directory / "nginx.conf").write_text(f"""
            load_module {self._module};
            daemon off; master_process off; pid {self.pid_file}; error_log stderr;
            events {{ worker_connections 900; }}
            http {{
                log_format json escape=json '{_LOG_FORMAT}';
                access_log access.log json;
                {" ".join(f"{kind}_temp_path {kind};" for kind in temporary)}
                client_max_body_size 0; sendfile on; dav_access user:rw group:r all:r;
                {self._http_lines}
                server {{
                    listen 127.0.0.1:{self.port};
                    listen 127.0.0.1:{self.tls_port} ssl;
                    ssl_certificate {self._certificate}; ssl_certificate_key {self._key};
                    ssl_protocols TLSv1.2 TLSv1.3;
                    root {self.root};
                    location = /ping {{ access_log off; return 204; }}
                    {" ".join(f"location /{area}/ {{ {rules} }}" for area, rules in AREAS.items())}
                    {self._server_lines}
                }}
            }}""")
        return [self._program, "-p", self.directory, "-c", "nginx.conf"]
