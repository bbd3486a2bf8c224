"""The run's HTTP endpoint: /metrics, and a page that links to it."""

import errno
import functools
import gzip
import hmac
import html
import io
import ipaddress
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from prometheus_client.exposition import gzip_accepted

from ..catalog import Point
from ..health import Health
from ..settings import Settings
from .exposition import Exposition
from .interfaces import reachable_address
from .scrapers import Peer, Scrapers
from .server import Server

FIRST_PORT = 9464
_PORTS_TRIED = 1000


class Endpoint:
    """Takes its port when made, so that a bad setting fails before anything is written."""

    def __init__(self, settings: Settings, health: Health) -> None:
        self.scrapers = Scrapers()
        self._token = settings.token
        self._health = health
        self._parse = functools.lru_cache(4)(_Request)  # a scraper sends the same head each time
        tls = _tls_context(settings)
        listener = _listen(settings.host, settings.port)
        self._server = Server(listener, tls, health)
        self.scheme = "https" if tls else "http"
        self.address = reachable_address(settings.host, listener.getsockname()[1])
        self.url = f"{self.scheme}://{self.address}/metrics"

    def serve(self, snapshot: Callable[[], list[Point]], labels: Mapping[str, str]) -> None:
        self._snapshot, self._labels = snapshot, labels
        self.exposition = Exposition(labels, self._health)
        self._server.start(self._respond, self.scrapers.closed)

    def close(self) -> None:
        self._server.close()

    def _respond(self, head: bytes, peer: Peer) -> tuple[bytes, bool, Callable[[], object]]:
        request = self._parse(head)
        if request.refusal is not None:
            return request.refusal, False, lambda: None
        status, body, headers = self._route(request, peer)
        served = status is HTTPStatus.OK and request.page == "/metrics"
        scraped = served and request.from_prometheus
        return (
            request.answer(status, body, headers),
            not request.close_connection,
            lambda: self.scrapers.sent(peer) if scraped else None,
        )

    def _route(self, request: "_Request", peer: Peer) -> tuple[HTTPStatus, bytes, dict[str, str]]:
        if request.command not in ("GET", "HEAD"):
            request.close_connection = True  # its body is unread
            return HTTPStatus.METHOD_NOT_ALLOWED, b"", {"Allow": "GET, HEAD"}
        if not self._is_authorised(request.authorization):
            return HTTPStatus.UNAUTHORIZED, b"", {"WWW-Authenticate": "Bearer"}
        if request.page == "/":
            return HTTPStatus.OK, self._page(), {"Content-Type": "text/html; charset=utf-8"}
        if request.page != "/metrics":
            return HTTPStatus.NOT_FOUND, b"Try /metrics\n", {"Content-Type": "text/plain"}
        if request.from_prometheus:  # first, since the run may end before the answer is out
            self.scrapers.note(peer, time.monotonic())
        with self._health.guard("/metrics"):
            body, kind = self.exposition.render(self._snapshot(), request.accept)
            headers = {"Content-Type": kind}
            if request.accepts_gzip and not _is_loopback(peer[0]):
                body, headers["Content-Encoding"] = gzip.compress(body, 1), "gzip"
            return HTTPStatus.OK, body, headers
        return HTTPStatus.INTERNAL_SERVER_ERROR, b"", {}

    def _is_authorised(self, header: str) -> bool:
        scheme, _, token = header.partition(" ")
        return self._token is None or (
            scheme.lower() == "bearer" and hmac.compare_digest(token.encode(), self._token.encode())
        )

    def _page(self) -> bytes:
        title = html.escape(self._labels["run"])
        facts = "".join(
            f"<li>{html.escape(name)}: {html.escape(value)}" for name, value in self._labels.items()
        )
        return (
            f'<!doctype html><html lang="en"><title>{title}</title><h1>{title}</h1>'
            f'<ul>{facts}</ul><p><a href="metrics">/metrics</a>'
        ).encode()


class _Request(BaseHTTPRequestHandler):
    """The standard library's parsing and formatting, on bytes in memory instead of a socket."""

    protocol_version = "HTTP/1.1"
    server_version, sys_version = "rl-exporter", ""

    def __init__(self, head: bytes) -> None:
        self.rfile = io.BytesIO(head)
        self.wfile = output = io.BytesIO()
        self.raw_requestline = self.rfile.readline()
        self.refusal = None if self.parse_request() else output.getvalue()
        if self.refusal is None:
            self.page = self.path.partition("?")[0]
            self.authorization = self.headers.get("Authorization", "")
            self.accept = self.headers.get("Accept", "")
            self.accepts_gzip = gzip_accepted(self.headers.get("Accept-Encoding", ""))
            # Prometheus and the agents that stand in for it send this header; curl doesn't.
            self.from_prometheus = "X-Prometheus-Scrape-Timeout-Seconds" in self.headers

    def answer(self, status: HTTPStatus, body: bytes, headers: dict[str, str]) -> bytes:
        self.wfile = output = io.BytesIO()
        self.send_response_only(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        return output.getvalue() + (b"" if self.command == "HEAD" else body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@functools.lru_cache(16)
def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in range(FIRST_PORT, FIRST_PORT + _PORTS_TRIED) if port is None else [port]:
        try:
            return socket.create_server((host, candidate), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                cause = f"can't listen on host {host!r}, port {candidate}: {error.strerror}"
                raise OSError(error.errno, cause) from None
    taken = f"the {_PORTS_TRIED} ports from {FIRST_PORT} are" if port is None else f"port {port} is"
    raise OSError(errno.EADDRINUSE, f"{taken} already in use on {host}")


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_certificate is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # With no password function, OpenSSL would stop to ask for one on the terminal.
        context.load_cert_chain(settings.tls_certificate, settings.tls_key, password=lambda: "")
    except OSError as error:
        raise ValueError(
            f"tls_certificate {settings.tls_certificate} and tls_key {settings.tls_key} must be a "
            f"PEM certificate and its unencrypted key: {error}"
        ) from None
    return context
