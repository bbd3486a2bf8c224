"""The HTTP server's connections, plain and under TLS."""

import contextlib
import errno
import os
import socket
import ssl
import struct
import time

import pytest
from helpers import eventually

from rl_exporter.health import Health
from rl_exporter.outputs import server

END = b"\r\n\r\n"
HUGE = 30_000_000  # more than the kernel's buffers hold


class Echo:
    """Answers a head with itself, or with `HUGE` bytes."""

    def __init__(self, tls):
        self.sent, self.closed, self.health = [], [], Health()
        self._client_tls = context = None
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls["tls_certificate"], tls["tls_key"])
            self._client_tls = ssl.create_default_context(cafile=tls["tls_certificate"])
        listener = socket.create_server(("127.0.0.1", 0))
        self.address = listener.getsockname()
        self.server = server.Server(listener, context, self.health)
        self.server.start(self._respond, self.closed.append)

    def _respond(self, head, peer):
        assert head != b"fail" + END
        response = bytes(HUGE) if head == b"huge" + END else head
        return response, head != b"last" + END, lambda: self.sent.append(head.strip())

    def connect(self):
        client = socket.create_connection(self.address, timeout=20)
        if self._client_tls:
            options = {"server_hostname": "127.0.0.1", "suppress_ragged_eofs": False}
            return self._client_tls.wrap_socket(client, **options)
        return client

    def answers(self):
        with self.connect() as client:
            client.sendall(b"last" + END)
            return read(client) == b"last" + END


def read(client, size=-1):
    with client.makefile("rb") as file:
        return file.read(size)


def is_closed(client):
    with contextlib.suppress(ConnectionResetError, ssl.SSLError):
        return not client.recv(1)
    return True


@pytest.fixture(params=["plain", "TLS"])
def echo(request):
    echo = Echo(request.getfixturevalue("tls") if request.param == "TLS" else None)
    yield echo
    echo.server.close()


@pytest.mark.parametrize("piece", [1, 3, 10**6])
def test_requests_are_answered_in_order_however_they_are_cut(echo, piece):
    requests = b"one" + END + b"two\r\nlines" + END + b"last" + END
    with echo.connect() as client:
        for at in range(0, len(requests), piece):
            client.sendall(requests[at : at + piece])
            time.sleep(0.002)
        assert read(client) == requests


def test_a_client_that_does_not_read_holds_up_nobody_and_is_not_counted_as_served(echo):
    with echo.connect() as slow:
        slow.sendall(b"huge" + END)
        assert slow.recv(1) == b"\0"
        assert echo.answers()
        assert echo.sent == [b"last"]
        assert read(slow, HUGE - 1) == bytes(HUGE - 1)
        eventually(lambda: echo.sent == [b"last", b"huge"])


def test_clients_that_break_off_leave_nothing_behind(echo):
    descriptors = len(os.listdir("/dev/fd"))
    for sent in (b"", b"half", b"huge" + END) * 5:
        with echo.connect() as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.sendall(sent)
    assert echo.answers()
    eventually(lambda: len(os.listdir("/dev/fd")) <= descriptors)
    assert not echo.health.notes


def test_an_idle_connection_is_closed_and_a_used_one_is_kept(echo, monkeypatch):
    monkeypatch.setattr(server, "_IDLE_SECONDS", 3)
    with echo.connect() as used, echo.connect() as idle:
        peer = idle.getsockname()
        while not echo.closed:
            used.sendall(END)
            assert read(used, 4) == END
            time.sleep(0.05)
        assert echo.closed == [peer]
        assert is_closed(idle)
        assert is_closed(used)  # in its turn, with nothing to wake the server


def test_a_fault_in_one_answer_is_reported_and_ends_only_its_connection(echo):
    with echo.connect() as client:
        client.sendall(b"fail" + END)
        assert is_closed(client)
    assert echo.answers()
    assert "AssertionError" in echo.health.notes[0][1]


def test_a_failure_to_accept_holds_up_no_open_connection(echo, monkeypatch):
    def refuse(listener):
        raise OSError(errno.EMFILE, "Too many open files")

    with echo.connect() as client, monkeypatch.context() as patch:
        client.sendall(END)
        assert read(client, 4) == END
        patch.setattr(server, "_RETRY_SECONDS", 3)
        patch.setattr(socket.socket, "accept", refuse)
        with socket.create_connection(echo.address):
            eventually(lambda: echo.health.notes)
            for _ in range(20):
                client.sendall(END)
                assert read(client, 4) == END
    assert echo.answers()
    assert echo.health.points()[1].value < 10  # retries, so the answers did not wait for them


def test_closing_ends_every_connection(echo):
    with echo.connect() as client:
        client.sendall(END)
        assert read(client, 4) == END
        echo.server.close()
        assert is_closed(client)
