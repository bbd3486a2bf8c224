"""A small HTTP server on one thread.

prometheus-client's own starts a thread for each connection, with no cap or timeout, and under TLS
one silent client blocks every scrape. Some Python versions also start no threads during exit,
which is when the last scrape comes. Importing asyncio would take over 1 MiB of each run's memory.
"""

import contextlib
import math
import os
import socket
import ssl
import sys
import threading
import time
import weakref
from collections.abc import Callable, Generator
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector
from typing import Any, TypeVar

from ..health import Health
from .scrapers import Peer

MAX_CONNECTIONS = 64
_MAX_HEAD_BYTES = 2**16
_IDLE_SECONDS = 300  # Prometheus keeps its connection from one scrape to the next
_RETRY_SECONDS = 1

# (request head, peer address) -> (response, whether to keep the connection, call when it is sent)
Respond = Callable[[bytes, Peer], tuple[bytes, bool, Callable[[], object]]]

_Result = TypeVar("_Result")
# A conversation yields the event that its socket must wait for.
_Talk = Generator[int, None, None]


class Server:
    def __init__(self, listener: socket.socket, tls: ssl.SSLContext | None, health: Health) -> None:
        self._listener = listener
        self._tls = tls
        self._health = health
        self._deadlines: dict[socket.socket, float] = {}  # the longest idle comes first
        self._paused_until = math.inf  # when to accept again, after a failure
        self._thread: threading.Thread | None = None
        _servers.add(self)

    def start(self, respond: Respond, closed: Callable[[Peer], object]) -> None:
        self._respond, self._closed = respond, closed
        self._listener.setblocking(False)
        self._stop, self._stopped = socket.socketpair()
        self._selector = DefaultSelector()
        self._selector.register(self._listener, EVENT_READ)
        self._selector.register(self._stopped, EVENT_READ)
        self._thread = threading.Thread(target=self._run, name="rl-exporter HTTP", daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._thread:
            with self._stop, contextlib.suppress(OSError):
                self._stop.shutdown(socket.SHUT_WR)  # a forked child may hold it open
            self._thread.join(1)
        self._listener.close()

    def close_inherited(self) -> None:
        """In a forked child, which would otherwise keep the port open after the parent died."""
        for inherited in (self._listener, *self._deadlines):
            inherited.close()

    def _run(self) -> None:
        with self._selector, self._stopped:
            while self._turn():
                self._health.charge_thread()
            for connection in list(self._deadlines):
                self._drop(connection)

    def _turn(self) -> bool:
        """Wait for something to do, and do it. False once closed."""
        idlest = next(iter(self._deadlines), None)
        due = min(self._deadlines[idlest] if idlest else math.inf, self._paused_until)
        timeout = due - time.monotonic() if due < math.inf else None
        ready: list[Any] = [key.fileobj for key, _ in self._selector.select(timeout)]
        now = time.monotonic()
        if idlest and self._deadlines[idlest] <= now and idlest not in ready:
            self._drop(idlest)
        if self._paused_until <= now:
            self._paused_until = math.inf
            self._selector.register(self._listener, EVENT_READ)
        if self._stopped in ready:
            return False
        for connection in ready:
            if connection is not self._listener:
                self._advance(connection)
        if self._listener in ready:  # last, since it may drop one of the others
            self._accept()
        return True

    def _accept(self) -> None:
        try:
            connection, address = self._listener.accept()
        except (BlockingIOError, ConnectionError):  # the client has gone already
            return
        except OSError as error:  # out of file descriptors, most likely
            self._health.fault("/metrics", str(error))
            self._selector.unregister(self._listener)
            self._paused_until = time.monotonic() + _RETRY_SECONDS
            return
        if len(self._deadlines) >= MAX_CONNECTIONS:
            self._drop(next(iter(self._deadlines)))
        try:
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                connection.getpeername()  # wrapping one that was reset would leave it unclosed
                connection = self._tls.wrap_socket(connection, True, do_handshake_on_connect=False)
            peer = address[:2]
            self._selector.register(connection, EVENT_READ, (self._talk(connection, peer), peer))
        except OSError:
            connection.close()
        else:
            self._deadlines[connection] = time.monotonic() + _IDLE_SECONDS

    def _advance(self, connection: socket.socket) -> None:
        key = self._selector.get_key(connection)
        event = None
        with self._health.guard("/metrics"), contextlib.suppress(OSError):  # the client's doing
            event = next(key.data[0], None)
        if event is None:
            self._drop(connection)
        elif event != key.events:
            self._selector.modify(connection, event, key.data)

    def _drop(self, connection: socket.socket) -> None:
        _, peer = self._selector.unregister(connection).data
        connection.close()
        del self._deadlines[connection]
        self._closed(peer)

    def _talk(self, connection: socket.socket, peer: Peer) -> _Talk:
        """Under TLS, the first read makes the handshake."""
        received = bytearray()
        while True:
            while (end := received.find(b"\r\n\r\n")) < 0:
                more = yield from _when_ready(EVENT_READ, connection.recv, _MAX_HEAD_BYTES)
                if not more or len(received) >= _MAX_HEAD_BYTES:
                    return
                received += more
            del self._deadlines[connection]
            self._deadlines[connection] = time.monotonic() + _IDLE_SECONDS
            response, keep, when_sent = self._respond(bytes(received[: end + 4]), peer)
            del received[: end + 4]
            rest = memoryview(response)
            while rest:
                rest = rest[(yield from _when_ready(EVENT_WRITE, connection.send, rest)) :]
            when_sent()
            if not keep:
                break
            yield EVENT_WRITE if received else EVENT_READ  # others have their turn in between
        if isinstance(connection, ssl.SSLSocket):
            connection.unwrap()  # says goodbye, and raises rather than wait for the answer


def _when_ready(
    event: int, call: Callable[[Any], _Result], argument: object
) -> Generator[int, None, _Result]:
    while True:
        try:
            return call(argument)
        except BlockingIOError:
            awaited = event
        except ssl.SSLWantReadError:
            awaited = EVENT_READ
        except ssl.SSLWantWriteError:
            awaited = EVENT_WRITE
        yield awaited


_servers: weakref.WeakSet[Server] = weakref.WeakSet()


def _close_after_fork() -> None:
    for server in _servers:
        server.close_inherited()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_after_fork)
