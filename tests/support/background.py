"""Servers inside the test process, each on a thread of its own so that blocking tests can use them too."""

import asyncio
import socket
import struct
import threading


class Background:
    """A subclass gives `async listen(sock)`, which returns a server. Scripts run on the server's thread."""

    receive_buffer = None  # a small one lets the client feel how fast the server reads

    def __enter__(self):
        self.port = 0
        self._mistakes = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._transports, self._handlers = set(), set()
        self._placeholder = self._bind()  # keeps the port ours while the server is away
        self.port = self._placeholder.getsockname()[1]
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._call(self._end_tasks())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._placeholder.close()
        if self._mistakes:
            raise self._mistakes[0]

    def start(self):
        """Listen again after `stop`, on the same port."""
        self._serving = True
        self._server = self._call(self.listen(self._bind()))

    def stop(self):
        """Refuse new connections, and cut those that are open."""
        self._call(self._stop())

    def streams(self, serve):
        """Wrap `serve(reader, writer)` for `asyncio.start_server`. A script's own error fails the test."""

        async def guarded(reader, writer):
            self._transports.add(writer.transport)
            self._handlers.add(asyncio.current_task())  # the loop holds only weak references
            try:
                if self._serving:  # it may have been accepted just before `stop`
                    await serve(reader, writer)
            except ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError:
                pass
            except Exception as mistake:
                self._mistakes.append(mistake)
            finally:
                self._transports.discard(writer.transport)
                self._handlers.discard(asyncio.current_task())
                writer.close()

        return guarded

    def _bind(self):
        sock = socket.socket(proto=socket.IPPROTO_TCP)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if self.receive_buffer:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, self.receive_buffer)
        sock.bind(("127.0.0.1", self.port))
        return sock

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _stop(self):
        self._serving = False
        self._server.close()
        for transport in [*self._transports]:
            transport.abort()

    async def _end_tasks(self):
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


def reset(writer):
    """End a connection with a TCP reset, where closing would send an orderly end."""
    if not writer.transport.is_closing():
        sock = writer.get_extra_info("socket")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


async def forever():
    await asyncio.Event().wait()
