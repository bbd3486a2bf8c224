"""A token and TLS, for clusters that others use too."""

import socket
import urllib.error
import urllib.parse
from pathlib import Path

import pytest
from helpers import eventually, get


def test_the_token_guards_every_page_and_is_stored_nowhere(start):
    run = start(token="s3cret")
    for url in (run.url, run.url.removesuffix("metrics")):
        for headers in ({}, {"Authorization": "Bearer s3cre"}, {"Authorization": "Basic s3cret"}):
            with pytest.raises(urllib.error.HTTPError, match="401"):
                get(url, **headers)
        assert "s3cret" not in get(url, Authorization="Bearer s3cret")
    assert not any(b"s3cret" in path.read_bytes() for path in Path().rglob("*") if path.is_file())


def test_prometheus_scrapes_over_tls_with_a_token_past_silent_clients(start, services, tls):
    run = start(token="s3cret", **tls)
    run.step(7)
    address = ("127.0.0.1", urllib.parse.urlsplit(run.url).port)
    with socket.create_connection(address), socket.create_connection(address) as stalled:
        stalled.sendall(b"\x16\x03")
        prometheus = services.prometheus(
            authorization={"credentials": "s3cret"},
            tls_config={"ca_file": str(Path("cert.pem").absolute())},
        )
        eventually(lambda: prometheus.value("rl_steps_total") == 7)
    with pytest.raises(OSError):
        get(run.url.replace("https", "http"), Authorization="Bearer s3cret")
    run.close()
    eventually(lambda: prometheus.value('last_over_time(rl_run_state{state="finished"}[1m])') == 1)


def test_a_key_that_cannot_be_used_is_an_error(start, tls):
    for key in ("missing.pem", "cert.pem"):
        with pytest.raises(ValueError, match="tls_key"):
            start(**tls | {"tls_key": key})
    assert not Path("runs").exists()
