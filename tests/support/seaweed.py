"""SeaweedFS's S3 gateway, which lets in only signed URLs."""

import functools
import hashlib
import hmac
import http.client
import itertools
import json
import random
import time
import urllib.request
from dataclasses import dataclass
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree

from tests.support.daemon import Daemon, free_port, wait_for
from tests.support.enclosure import enclosed
from tests.support.needs import need_program

_INNER_PORT = 8333
_ACCESS_KEY, _SECRET_KEY = "sluice-test", "not-a-real-secret"


class Seaweed(Daemon):
    """It opens eight ports and can send telemetry, so it is enclosed as well as told not to."""

    def __init__(self, directory):
        super().__init__(directory)
        self.settings = {}
        self._numbers = itertools.count()

    def __enter__(self):
        super().__enter__()
        # The first makes the bucket. After its first file, version 4.18 takes no other until it is 15 s old.
        for key, content in (("", None), ("first", b"1"), ("second", b"2")):
            wait_for(functools.partial(self._stores, key, content), "SeaweedFS", seconds=60, pause=0.2)
        return self

    def _stores(self, key, content):
        try:
            self.request("PUT", key, content)
        except OSError, http.client.HTTPException:
            return False
        return True

    def place(self, scheme="http"):
        return Prefix(self, f"place{next(self._numbers)}/")

    def sign(self, method, key, **parameters):
        """A URL that allows one method on one key of the bucket, by AWS Signature Version 4."""
        host, path = f"127.0.0.1:{self.port}", quote(f"/bucket/{key}" if key else "/bucket")
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        scope = f"{now[:8]}/us-east-1/s3/aws4_request"
        parameters |= {
            "X-Amz-Algorithm": "AWS4-HMAC-SHA256",
            "X-Amz-Credential": f"{_ACCESS_KEY}/{scope}",
            "X-Amz-Date": now,
            "X-Amz-Expires": "3600",
            "X-Amz-SignedHeaders": "host",
        }
        query = urlencode(sorted(parameters.items()), quote_via=quote)
        request = f"{method}\n{path}\n{query}\nhost:{host}\n\nhost\nUNSIGNED-PAYLOAD"
        text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
        signature = f"AWS4{_SECRET_KEY}".encode()
        for part in (*scope.split("/"), text):
            signature = hmac.digest(signature, part.encode(), "sha256")
        return f"http://{host}{path}?{query}&X-Amz-Signature={signature.hex()}"

    def request(self, method, key, body=None, **parameters):
        headers = {"Content-Type": "application/octet-stream"}
        request = urllib.request.Request(self.sign(method, key, **parameters), body, headers, method=method)
        with urllib.request.urlopen(request) as response:
            return response.read()

    def choose_ports(self):
        self.port = free_port()

    def configure(self):
        login = {"accessKey": _ACCESS_KEY, "secretKey": _SECRET_KEY}
        identity = {"name": "tester", "credentials": [login], "actions": ["Admin", "Read", "Write", "List"]}
        (self.directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = (
            f"-dir={self.directory} -ip=127.0.0.1 -master.telemetry=false -master.peers=none "
            "-master.volumeSizeLimitMB=200 -volume.max=100 -volume.minFreeSpace=10MiB "
            f"-filer.localSocket={self.directory}/filer.sock -s3.localSocket={self.directory}/s3.sock "
            f"-s3 -s3.port={_INNER_PORT} -s3.port.iceberg=0 -s3.config={self.directory}/s3.json"
        )
        weed = [need_program("weed", "seaweedfs"), "-logtostderr", "server"]
        return enclosed(self, _INNER_PORT, [*weed, *flags.split()])


@dataclass(frozen=True)
class Prefix:
    """Like a `Place`, for the keys of the bucket that start with `prefix`."""

    server: Seaweed
    prefix: str

    def url(self, name, method="GET"):
        return self.server.sign(method, self.prefix + name)

    def write(self, name, content):
        content = random.Random(content).randbytes(content) if isinstance(content, int) else content
        self.server.request("PUT", self.prefix + name, content)
        return content

    def write_tree(self, files):
        return {name: self.write(name, content) for name, content in files.items()}

    def read_tree(self):
        listing = self.server.request("GET", "", prefix=self.prefix, **{"encoding-type": "url"})
        keys = (unquote_plus(key.text) for key in ElementTree.fromstring(listing).iterfind(".//{*}Key"))
        return {key.removeprefix(self.prefix): self.server.request("GET", key) for key in keys}
