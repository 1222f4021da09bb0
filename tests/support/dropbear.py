"""A real Dropbear, with OpenSSH's sftp-server."""

import subprocess

from tests.support.account import account, hand_over
from tests.support.needs import need_program, need_user_namespaces
from tests.support.sshd import Sshd, public_half


class Dropbear(Sshd):
    """It reads keys only from the account's home, so it gets a passwd file of its own."""

    def configure(self):
        need_user_namespaces()
        program, user, host_key = need_program("dropbear", "dropbear-bin"), account(), self.directory / "host"
        convert = [need_program("dropbearconvert", "dropbear-bin"), "openssh", "dropbear"]
        subprocess.run([*convert, self.host_key, host_key], check=True, capture_output=True)
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {public_half(self.host_key)}\n")
        (self.home / ".ssh").mkdir(exist_ok=True)
        (self.home / ".ssh/authorized_keys").write_text(public_half(self.key) + "\n")
        passwd = self.directory / "passwd"
        passwd.write_text(f"{self.user}:x:{user.pw_uid}:{user.pw_gid}::{self.home}:/bin/sh\n")
        hand_over(self.directory)
        serve = f"{program} -F -E -s -P {self.pid_file} -r {host_key} -p 127.0.0.1:{self.port}"
        script = (
            f"mount --bind {passwd} /etc/passwd && exec setpriv --inh-caps=-all --ambient-caps=-all {serve}"
        )
        return ["unshare", "--map-current-user", "--keep-caps", "--mount", "sh", "-c", script]
