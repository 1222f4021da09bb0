"""A real caching proxy."""

from tests.support.needs import need_program
from tests.support.proxy import Proxy


class Squid(Proxy):
    def is_ready(self):
        return "Accepting HTTP Socket connections" in self.log()

    def configure(self):
        (self.directory / "squid.conf").write_text(f"""
            http_port 127.0.0.1:{self.port}
            acl loopback dst 127.0.0.1/32
            http_access allow loopback
            http_access deny all
            dns_nameservers 127.0.0.1
            visible_hostname cache
            pid_filename none
            access_log none
            cache_log /dev/null
            netdb_filename none
            pinger_enable off
            shutdown_lifetime 0 seconds
            cache_mem 64 MB
            maximum_object_size 32 MB
            maximum_object_size_in_memory 32 MB
            {self._config}
        """)
        return [
            need_program("squid"),
            "-N",
            "-d1",
            "-n",
            f"test{self.port}",
            "-f",
            self.directory / "squid.conf",
        ]
