"""A real Apache with mod_dav."""

from tests.support.needs import need_file, need_program
from tests.support.web import WebServer

_MODULES = ("mpm_event", "authz_core", "dav", "dav_fs", "dir", "autoindex", "ssl")


class Apache(WebServer):
    """`config` lines are added to ours, and may use the further `modules`."""

    def __init__(self, directory, config="", modules=()):
        super().__init__(directory)
        self.config, self._modules = config, modules

    def configure(self):
        program = need_program("apache2")
        modules = (
            f"LoadModule {name}_module {need_file(f'/usr/lib/apache2/modules/mod_{name}.so', 'apache2')}\n"
            for name in (*_MODULES, *self._modules)
        )
        (self.directory / "apache.conf").write_text(f"""
            {"".join(modules)}
            ServerName localhost
            Listen 127.0.0.1:{self.port}
            Listen 127.0.0.1:{self.tls_port}
            PidFile {self.pid_file}
            DefaultRuntimeDir {self.directory}
            ErrorLog {self.directory}/errors
            CustomLog {self.directory}/access.log "%r %>s"
            DavLockDB {self.directory}/locks
            DocumentRoot {self.root}
            LimitRequestBody 0
            <Directory {self.root}>
                Dav On
                Options Indexes
                Require all granted
            </Directory>
            <VirtualHost 127.0.0.1:{self.tls_port}>
                SSLEngine on
                SSLCertificateFile {self.certificate}
                SSLCertificateKeyFile {self.key}
            </VirtualHost>
            {self.config}
        """)
        # Apache signals its whole process group when it stops.
        return ["setsid", program, "-d", self.directory, "-f", "apache.conf", "-DFOREGROUND"]
