"""One ssh connection, through jump hosts if the user's configuration names any."""

import asyncio
import errno
import functools
import os
import re
import socket
import time
from typing import Any

import asyncssh

from sluice.errors import Kind, TransferError
from sluice.network import shortcuts, ssh_identity
from sluice.network.connector import Connector
from sluice.network.traffic import tcp_info
from sluice.tasks import shielded

_CIPHERS = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com"  # first, because the CPU does them in hardware
_MAX_JUMPS = 8
_FIRST_TO_PENALISE = (9, 8)  # of OpenSSH
_HANDSHAKE_SECONDS, _HANDSHAKE_ROUND_TRIPS = 1.0, 12
_LOGIN_PAUSE = 1.0
_LONGEST_TURNING_AWAY = 32  # bytes: "Exceeded MaxStartups", "Not allowed at this time", or nothing


class _HandshakeObserver(asyncssh.SSHClient):
    """Watches a handshake. It remembers a host key that was not trusted, so that the error can show it."""

    key: asyncssh.SSHKey | None = None
    connection: asyncssh.SSHClientConnection | None = None

    def connection_made(self, conn: asyncssh.SSHClientConnection) -> None:
        self.connection = conn

    @property
    def greeting(self) -> str | None:
        return self.connection.get_extra_info("server_version") if self.connection else None

    @property
    def may_be_penalised(self) -> bool:
        """Newer versions of sshd shut out a machine that keeps leaving before it has logged in."""
        greeting = self.greeting
        version = re.search(r"OpenSSH_(\d{1,3})\.(\d{1,3})", greeting or "")
        return (int(version[1]), int(version[2])) >= _FIRST_TO_PENALISE if version else not greeting

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self.key = key
        return False


def lost(cause: object = None) -> TransferError:
    detail = f" ({cause})" if cause else ""
    return TransferError(Kind.CONTACT, f"the ssh connection was lost{detail}", passing=True)


class SshConnection:
    """Connects at first use. A failure to connect is given to every later caller too."""

    def __init__(self, connector: Connector) -> None:
        self.connector = connector
        self._hops: list[asyncssh.SSHClientConnection] = []
        self._connecting: asyncio.Task[asyncssh.SSHClientConnection] | None = None
        self._observer = _HandshakeObserver()  # of the latest hop
        self._began = 0.0

    async def get(self) -> asyncssh.SSHClientConnection:
        if not self._connecting:
            self._began = time.monotonic()
            self._connecting = asyncio.create_task(self._connect())
        connection = await shielded(self._connecting)
        # Once the caller has asked for its channel: sshd does not set TCP_NODELAY until a session runs.
        asyncio.get_running_loop().call_soon(self.connector.acknowledge_at_once)
        return connection

    async def close(self) -> None:
        """Without a disconnect message, which a dead peer would never answer."""
        try:
            await self._finish_logging_in()
        finally:
            if self._connecting:
                self._connecting.cancel()
            for hop in reversed(self._hops):
                hop.abort()

    async def _finish_logging_in(self) -> None:
        deadline = self._began + _HANDSHAKE_SECONDS + _HANDSHAKE_ROUND_TRIPS * self.connector.round_trip
        while (task := self._connecting) and not task.done():
            if time.monotonic() > deadline or not self._observer.may_be_penalised:
                return
            await asyncio.wait([task], timeout=0.01)

    async def _connect(self) -> asyncssh.SSHClientConnection:
        origin, ssh = self.connector.route.origin, self.connector.route.settings.ssh
        connection = await self._hop(origin.host, origin.port or ssh.port, origin.user or ssh.user, (), 0)
        if shortcuts.enabled("asyncssh"):
            from sluice.network import asyncssh_shortcut

            asyncssh_shortcut.install(connection)
        self.connector.established()
        return connection

    async def _hop(
        self, host: str, port: int | None, user: str | None, jumps: Any, depth: int
    ) -> asyncssh.SSHClientConnection:
        options = self._options(host, port, user, jumps)
        route = self.connector.route
        config = options.config
        files: Any = [config.get(name) or [] for name in ("UserKnownHostsFile", "GlobalKnownHostsFile")]
        trusted = ssh_identity.known_hosts(route, [*files[0], *files[1]])
        way: dict[str, Any] = {"tunnel": None}
        if isinstance(options.tunnel, str) and options.tunnel != "none":
            way["tunnel"] = await self._jump(options.tunnel, depth + 1)
        elif not options.proxy_command:
            way["sock"] = await self._dial(options)
        elif route.interface:
            raise TransferError(Kind.INVALID, f"the ProxyCommand for {host} cannot be bound to an interface")
        observer = self._observer = _HandshakeObserver()
        # asyncssh closes the socket, and does not tell whether anything came before that.
        spare = way["sock"].dup() if "sock" in way else None
        try:
            connection = await asyncssh.connect(
                host, port or (), options=options, config=self._config_files(),
                known_hosts=trusted, client_factory=lambda: observer, **way,
            )  # fmt: skip
        except asyncio.CancelledError:
            if "sock" in way:  # asyncssh may not have taken it over yet
                way["sock"].close()
            raise
        except asyncssh.HostKeyNotVerifiable as error:
            raise _untrusted(options, trusted, observer.key, error) from None
        except asyncssh.PermissionDenied:
            raise self._refused(options) from None
        except (OSError, asyncssh.Error) as error:
            is_cut = isinstance(error, ConnectionError | asyncssh.ConnectionLost)
            is_brief = (
                tcp_info(spare).bytes_received <= _LONGEST_TURNING_AWAY if spare else bool(way["tunnel"])
            )
            if is_cut and is_brief and not observer.greeting:
                raise turned_away(_listed_name(options), options.host) from None
            raise _failed_handshake(options, trusted, error) from None
        finally:
            if spare:
                spare.close()
        self._hops.append(connection)
        return connection

    async def _dial(self, options: asyncssh.SSHClientConnectionOptions) -> socket.socket:
        try:
            return await self.connector.connect(options.host, options.port)
        except TransferError as error:
            if error.code == errno.ECONNRESET:  # it was accepted, and dropped before we could look
                raise turned_away(_listed_name(options), options.host) from None
            raise

    async def _jump(self, jumps: str, depth: int) -> asyncssh.SSHClientConnection:
        if depth > _MAX_JUMPS:
            raise TransferError(
                Kind.INVALID, f"ProxyJump goes through more than {_MAX_JUMPS} hosts; is it a loop?"
            )
        earlier, _, last = jumps.rpartition(",")
        user, _, address = last.strip().removeprefix("ssh://").rpartition("@")
        host, colon, port = address.rpartition(":")
        if not (colon and port.isdigit()):
            host, port = address, "0"
        return await self._hop(host.strip("[]"), int(port), user, earlier or (), depth)

    def _options(
        self, host: str, port: int | None, user: str | None, jumps: Any
    ) -> asyncssh.SSHClientConnectionOptions:
        route = self.connector.route
        if not (ssh_identity.local_user() or user):
            message = "this account has no name to log in with; write user@host in the URL, or set ssh.user"
            raise TransferError(Kind.INVALID, message)
        personal = ssh_identity.has_home() and route.options.user_ssh_config
        keys = ssh_identity.load_keys(
            ssh_identity.key_files(route), personal and "SSH_AUTH_SOCK" in os.environ
        )
        if not (keys or personal):
            message = (
                "there is no ssh key; send one named condor_transfer with the job, or set ssh.identity_file"
            )
            raise TransferError(Kind.AUTHENTICATION, message)
        try:
            configured = functools.partial(
                asyncssh.SSHClientConnectionOptions,
                config=self._config_files(),
                host=host,
                port=port or (),
                username=user or (),
                tunnel=jumps,
                agent_path=() if personal and not keys else None,
                preferred_auth="publickey",
                encryption_algs=_CIPHERS,
                compression_algs=None,
                gss_host=None,
                x509_trusted_certs=None,
                x509_trusted_cert_paths=[],
                agent_forwarding=False,
                x11_forwarding=False,
                request_pty=False,
                command=None,
                login_timeout=0,  # the worker keeps the deadline
            )
            if not keys:  # as in OpenSSH, a file that the configuration names may be missing
                named: Any = configured(client_keys=None).config.get("IdentityFile") or []
                keys = [path for path in named if os.access(os.path.expanduser(path), os.R_OK)]
            return configured(client_keys=keys, ignore_encrypted=True)
        except (OSError, ValueError) as error:
            raise TransferError(
                Kind.INVALID, f"cannot use the ssh configuration for {host}: {error}"
            ) from None

    def _config_files(self) -> list[str] | None:
        path = os.path.expanduser("~/.ssh/config")
        return (
            [path]
            if self.connector.route.options.user_ssh_config
            and ssh_identity.has_home()
            and os.access(path, os.R_OK)
            else None
        )

    def _refused(self, options: asyncssh.SSHClientConnectionOptions) -> TransferError:
        keys = ", ".join(ssh_identity.key_files(self.connector.route))
        message = (
            f"{options.host} refused {f'the ssh key {keys}' if keys else 'your ssh keys'} for the user "
            f"{options.username}; add the public key to that user's authorized_keys, or check the user name"
        )
        return TransferError(Kind.AUTHENTICATION, message, server=options.host)


def _listed_name(options: asyncssh.SSHClientConnectionOptions) -> str:
    name = options.host_key_alias or options.host
    return name if options.port == 22 else f"[{name}]:{options.port}"


def _is_known(options: asyncssh.SSHClientConnectionOptions, trusted: asyncssh.SSHKnownHosts) -> bool:
    port = None if options.port == 22 else options.port
    return bool(trusted.match(options.host_key_alias or options.host, "", port)[0])


def _untrusted(
    options: asyncssh.SSHClientConnectionOptions,
    trusted: asyncssh.SSHKnownHosts,
    key: asyncssh.SSHKey | None,
    error: asyncssh.Error,
) -> TransferError:
    name = _listed_name(options)
    if not key:
        message = f"the host key of {name} is not trusted: {error.reason}"
    elif _is_known(options, trusted):
        message = (
            f"the host key of {name} ({key.get_fingerprint()}) differs from the one in known_hosts; "
            "ask the server's admin whether it was replaced"
        )
    else:
        line = b" ".join(key.export_public_key().split()[:2]).decode()
        message = (
            f"the host key of {name} is unknown ({key.get_fingerprint()}); "
            f"if that is right, add this line to known_hosts: {name} {line}"
        )
    return TransferError(Kind.IDENTITY, message, server=options.host)


def turned_away(name: str, host: str) -> TransferError:
    message = (
        f"{name} closed the connection before its ssh greeting, as a server does when too many log in at once"
    )
    return TransferError(Kind.BUSY, message, passing=True, retry_after=_LOGIN_PAUSE, server=host)


def _failed_handshake(
    options: asyncssh.SSHClientConnectionOptions, trusted: asyncssh.SSHKnownHosts, error: Exception
) -> TransferError:
    name = _listed_name(options)
    if isinstance(error, asyncssh.KeyExchangeFailed):
        hint = "; its host key may differ from the one in known_hosts" if _is_known(options, trusted) else ""
        message = f"the ssh handshake with {name} failed in the key exchange: {error}{hint}"
        return TransferError(Kind.IDENTITY, message, server=options.host)
    if isinstance(error, asyncssh.ChannelOpenError):
        message = f"the jump host {options.tunnel} would not connect to {name}: {error.reason}"
        forbidden = error.code == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED
        kind = Kind.AUTHENTICATION if forbidden else Kind.CONTACT
        return TransferError(kind, message, passing=not forbidden, server=options.host)
    if "authentication failures" in str(error).lower():
        message = f"{name} refused too many ssh keys; name the right one in ssh.identity_file"
        return TransferError(Kind.AUTHENTICATION, message, server=options.host)
    message = f"the ssh handshake with {name} failed: {error}"
    return TransferError(Kind.CONTACT, message, passing=True, server=options.host)
