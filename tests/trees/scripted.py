"""Servers whose listings a test writes. Every file holds DATA."""

import asyncio
import contextlib
import stat

import asyncssh
from aiohttp import web

from tests.rsync.conftest import Mover
from tests.support.place import Place

DATA = b"served"
FILE, DIRECTORY, LINK = stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755, stat.S_IFLNK | 0o777


def attributes(mode):
    return asyncssh.SFTPAttrs(size=len(DATA), permissions=mode, atime=10**9, mtime=10**9)


@contextlib.asynccontextmanager
async def sftp_server(directory, listing, scheme="sftp", link_target=b"/"):
    """`listing(path)` yields names and modes asynchronously. The top is /tree, and there is no rsync."""

    class Files(asyncssh.SFTPServer):
        async def scandir(self, path):
            async for name, mode in listing(path.decode()):
                yield asyncssh.SFTPName(name, b"-", attributes(mode))

        def stat(self, path):
            return attributes(DIRECTORY if path.endswith((b"/tree", b"/.")) else FILE)

        lstat = fstat = stat

        def open(self, path, pflags, attrs):
            return path

        def read(self, path, offset, size):
            return DATA[offset : offset + size]

        def close(self, path):
            pass

        def readlink(self, path):
            return link_target

    class Anyone(asyncssh.SSHServer):
        def begin_auth(self, username):
            return False

    key = asyncssh.generate_private_key("ssh-ed25519")
    key.write_private_key(directory / "key")
    async with asyncssh.listen(
        "127.0.0.1", 0, server_host_keys=[key], server_factory=Anyone, sftp_factory=Files
    ) as server:
        port = server.get_port()
        (directory / "hosts").write_bytes(b"[127.0.0.1]:%d " % port + key.export_public_key())
        layer = {"ssh": {"identity_file": str(directory / "key"), "known_hosts": str(directory / "hosts")}}
        yield Mover(Place(directory, f"{scheme}://user@127.0.0.1:{port}/tree"), layer)


def entry(href, collection=False, status="200 OK"):
    kind = "<collection/>" if collection else ""
    return (
        f"<response><href>{href}</href><propstat><prop><resourcetype>{kind}</resourcetype></prop>"
        f"<status>HTTP/1.1 {status}</status></propstat></response>"
    )


def multistatus(*entries):
    return f'<?xml version="1.0"?><multistatus xmlns="DAV:">{"".join(entries)}</multistatus>'


@contextlib.asynccontextmanager
async def dav_server(directory, listing):
    """`await listing(path)` gives the body of a listing. The tree's top is /tree."""

    async def answer(request):
        is_directory = request.path.rstrip("/") == "/tree"
        if request.method != "PROPFIND":
            return web.Response(status=403) if is_directory else web.Response(body=DATA)
        shallow = request.headers["Depth"] == "0"
        body = multistatus(entry(request.path, is_directory)) if shallow else await listing(request.path)
        return web.Response(status=207, text=body)

    runner = web.ServerRunner(web.Server(answer), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield Mover(Place(directory, f"dav://127.0.0.1:{runner.addresses[0][1]}/tree"), {})
    finally:
        await runner.cleanup()


async def appears(path):
    while not path.exists():
        await asyncio.sleep(0.01)
