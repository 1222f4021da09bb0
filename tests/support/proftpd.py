"""A real ProFTPD with mod_sftp."""

import grp
import subprocess

from tests.support.account import account, hand_over
from tests.support.needs import need_file, need_program
from tests.support.sshd import Sshd, public_half


class Proftpd(Sshd):
    """`config` lines are added to ours. Unless they allow it, no file can be opened for writing twice."""

    def configure(self):
        need_file("/usr/lib/proftpd/mod_sftp.so", "proftpd-mod-crypto")
        directory, user = self.directory, account()
        host_key, users, keys = directory / "ecdsa_key", directory / "users", directory / "keys"
        if not host_key.exists():
            subprocess.run(
                ["ssh-keygen", "-q", "-N", "", "-t", "ecdsa", "-m", "PEM", "-f", host_key], check=True
            )
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {public_half(host_key)}\n")
        keys.write_bytes(subprocess.check_output(["ssh-keygen", "-e", "-f", self.key.with_suffix(".pub")]))
        users.write_text(f"{self.user}:x:{user.pw_uid}:{user.pw_gid}::{self.home}:/bin/sh\n")
        users.chmod(0o600)
        (directory / "proftpd.conf").write_text(f"""
            ModulePath /usr/lib/proftpd
            LoadModule mod_sftp.c
            ServerType standalone
            DefaultAddress 127.0.0.1
            SocketBindTight on
            UseIPv6 off
            UseReverseDNS off
            Port {self.port}
            PidFile {self.pid_file}
            ScoreboardFile {directory}/scoreboard
            WtmpLog off
            TransferLog none
            DelayTable none
            ControlsEngine off
            AuthUserFile {users}
            AuthOrder mod_auth_file.c
            RequireValidShell off
            User {self.user}
            Group {grp.getgrgid(user.pw_gid).gr_name}
            SFTPEngine on
            SFTPHostKey {host_key}
            SFTPAuthorizedUserKeys file:{keys}
            {self._config}
        """)
        hand_over(directory)
        return ["setsid", need_program("proftpd", "proftpd-core"), "-n", "-c", directory / "proftpd.conf"]
