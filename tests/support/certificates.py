"""A certificate authority of the tests' own."""

import subprocess

from tests.support.account import hand_over
from tests.support.needs import need_program


class Authority:
    def __init__(self, directory):
        self.directory = directory
        self.ca_file, self._key = self._make(
            "ca", "-addext", "basicConstraints=critical,CA:TRUE", "-addext", "keyUsage=critical,keyCertSign"
        )

    def issue(self, name, alternative_names="DNS:localhost,IP:127.0.0.1"):
        """The paths of a new certificate and of its key."""
        signer = ["-CA", self.ca_file, "-CAkey", self._key]
        extensions = [
            "-addext",
            "basicConstraints=CA:FALSE",
            "-addext",
            f"subjectAltName={alternative_names}",
        ]
        return self._make(name, *signer, *extensions)

    def _make(self, name, *arguments):
        certificate, key = self.directory / f"{name}.pem", self.directory / f"{name}.key"
        request = f"req -x509 -config /dev/null -days 30 -nodes -subj /CN=sluice-test-{name}"
        key_type = "-newkey ec -pkeyopt ec_paramgen_curve:P-256"
        command = [need_program("openssl"), *request.split(), *key_type.split(), *arguments]
        subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
        return certificate, hand_over(key)
