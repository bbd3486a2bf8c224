"""A small HTTP server on one thread.

prometheus-client's own starts a thread for each connection, with no cap or timeout, and under TLS
one silent client blocks every scrape. Some Python versions also start no threads during exit,
which is when the last scrape comes.
"""

import asyncio
import contextlib
import os
import socket
import ssl
import sys
import threading
import weakref
from collections.abc import Callable

from ..health import Health
from .scrapers import Peer

MAX_CONNECTIONS = 64
_IDLE_SECONDS = 300  # Prometheus keeps its connection from one scrape to the next
_HANDSHAKE_SECONDS = 10

# (request head, peer address) -> (response, whether to keep the connection, call when it is sent)
Respond = Callable[[bytes, Peer], tuple[bytes, bool, Callable[[], object]]]


class Server:
    def __init__(self, listener: socket.socket, tls: ssl.SSLContext | None, health: Health) -> None:
        self._listener = listener
        self._tls = tls
        self._health = health
        self._connections: dict[socket.socket, asyncio.Task[None]] = {}
        self._thread: threading.Thread | None = None
        _servers.add(self)

    def start(self, respond: Respond, closed: Callable[[Peer], object]) -> None:
        self._respond, self._closed = respond, closed
        self._listener.setblocking(False)
        self._loop = asyncio.SelectorEventLoop()  # not the program's choice of loop
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="rl-exporter HTTP", daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._thread:
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join(1)
        self._listener.close()

    def close_inherited(self) -> None:
        """In a forked child, which would otherwise keep the port open after the parent died."""
        for inherited in (self._listener, *self._connections):
            inherited.close()

    def _run(self) -> None:
        with contextlib.closing(self._loop):
            self._loop.run_until_complete(self._serve())

    async def _serve(self) -> None:
        accepting = self._loop.create_task(self._accept())
        await self._stopping.wait()
        tasks = [accepting, *self._connections.values()]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await asyncio.sleep(0)  # transports close their sockets on the next turn

    async def _accept(self) -> None:
        while True:
            try:
                connection, address = await self._loop.sock_accept(self._listener)
            except OSError as error:  # out of file descriptors, most likely
                self._health.fault("/metrics", str(error))
                await asyncio.sleep(1)
                continue
            if len(self._connections) >= MAX_CONNECTIONS:
                self._connections.pop(next(iter(self._connections))).cancel()  # the longest idle
            self._connections[connection] = self._loop.create_task(
                self._talk(connection, address[:2])
            )
            await asyncio.sleep(0)  # let it start: a task cancelled before that cleans nothing up

    async def _talk(self, connection: socket.socket, peer: Peer) -> None:
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        transport = None
        try:
            transport, _ = await self._loop.connect_accepted_socket(
                lambda: protocol,
                connection,
                ssl=self._tls,
                ssl_handshake_timeout=_HANDSHAKE_SECONDS if self._tls else None,
            )
            transport.set_write_buffer_limits(1)  # so that drain() waits for the whole response
            writer = asyncio.StreamWriter(transport, protocol, reader, self._loop)
            while await self._exchange(connection, reader, writer, peer):
                pass
            transport.close()
            await asyncio.wait_for(writer.wait_closed(), 1)
        except (OSError, EOFError, asyncio.LimitOverrunError, asyncio.TimeoutError):
            pass  # the client's doing
        finally:
            self._connections.pop(connection, None)
            self._closed(peer)
            if transport:
                transport.abort()

    async def _exchange(
        self,
        connection: socket.socket,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        peer: Peer,
    ) -> bool:
        timeout = self._loop.call_later(_IDLE_SECONDS, writer.transport.abort)
        try:
            head = await reader.readuntil(b"\r\n\r\n")
            if task := self._connections.pop(connection, None):
                self._connections[connection] = task
            response, keep, when_sent = self._respond(head, peer)
            writer.write(response)
            await writer.drain()
            when_sent()
            return keep
        finally:
            timeout.cancel()
            self._health.charge_thread()


_servers: weakref.WeakSet[Server] = weakref.WeakSet()


def _close_after_fork() -> None:
    for server in _servers:
        server.close_inherited()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_after_fork)
