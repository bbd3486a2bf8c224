"""The shipped configuration, as `rl-exporter stack` writes it."""

import http.server
import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
import yaml
from dashboards import Viewer
from helpers import eventually, unavailable
from services import program, targets_directory

from rl_exporter.cli import main


@pytest.fixture
def webhook():
    """Its `alerts` are the (alert, run) pairs that it has been told are firing."""

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            for alert in json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"]:
                server.alerts[alert["labels"]["alertname"], alert["labels"]["run"]] = alert
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.alerts = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_real_runs_notify_a_webhook(services, script, webhook):
    assert main(["stack", "stack", "--webhook", f"http://127.0.0.1:{webhook.server_port}"]) == 0
    deploy = Path("stack/deploy").absolute()
    alertmanager = [program("alertmanager", "prometheus-alertmanager"), "--cluster.listen-address="]
    alertmanager += [
        f"--config.file={deploy}/alertmanager/alertmanager.yml",
        f"--storage.path={deploy}/data",
    ]
    address = services.serve("alertmanager", alertmanager).removeprefix("http://")
    # Compose's mount and a free port are the only changes.
    (deploy / "prometheus/targets").symlink_to(targets_directory())
    config = deploy / "prometheus/prometheus.yml"
    config.write_text(config.read_text().replace("127.0.0.1:9093", address))
    prometheus = services.prometheus(config)

    source = """
        run = start_exporter(sys.argv[1], memory_limit=400 << 20)
        run.step(), run.episode(1), run.log(loss=1), input()
        if sys.argv[1] == "grows":
            held = []
            while run.summary().memory_used < 370 << 20:
                held.append(b"x" * (20 << 20))
                time.sleep(0.3 if len(held) < 14 else 1.5)
            input()
    """
    runs = {name: script(source, name) for name in ("grows", "killed", "finishes")}
    eventually(lambda: prometheus.value("count(count_over_time(rl_value[1m]) > 1)") == 3, 90)
    runs["grows"].tell()
    runs["finishes"].tell()
    runs["finishes"].finish()
    runs["killed"].kill()

    expected = {("RLMemoryOverThreshold", "grows"), ("RLRunVanished", "killed")}
    eventually(lambda: expected <= webhook.alerts.keys(), 120)
    assert not prometheus.query('ALERTS{run="finishes", alertname!="RLDiskLow"}')
    assert "% of its memory limit" in webhook.alerts[min(expected)]["annotations"]["summary"]
    states = Viewer(prometheus, "fleet").series("Runs", "state")
    by_run = {series["metric"]["run"]: series["value"][1] for series in states}
    assert by_run == {"grows": "1", "finishes": "2", "killed": "4"}


def test_the_compose_file_is_pinned_private_and_complete(capsys):
    assert main(["stack", "my stack"]) == 0
    assert "docker compose -f 'my stack/deploy/compose.yaml' up -d" in capsys.readouterr().out
    assert targets_directory().stat().st_mode & 0o777 == 0o755
    deploy = Path("my stack/deploy")
    for service in yaml.safe_load((deploy / "compose.yaml").read_text())["services"].values():
        assert service["image"].rpartition(":")[2].count(".") == 2
        assert "127.0.0.1" in json.dumps([service.get("command"), service.get("environment")])
        for volume in service["volumes"]:
            if isinstance(volume, str) and volume.startswith("."):
                assert (deploy / volume.partition(":")[0]).exists()


def test_docker_compose_accepts_it():
    commands = [c for c in (["docker", "compose"], ["docker-compose"]) if shutil.which(c[0])]
    working = [
        c for c in commands if "Compose version" in subprocess.getoutput(f"{' '.join(c)} version")
    ]
    if not working:
        unavailable("Docker Compose is not installed")
    main(["stack", "stack"])
    resolved = subprocess.check_output([*working[0], "-f", "stack/deploy/compose.yaml", "config"])
    mounts = yaml.safe_load(resolved)["services"]["prometheus"]["volumes"]
    assert str(targets_directory()) in [mount["source"] for mount in mounts]


def test_edited_files_are_kept_and_receivers_are_valid(capsys):
    url = "https://hooks.example.com/a?b='c'#d: e"
    umask = os.umask(0o077)
    try:
        assert main(["stack", "stack", "--slack", url, "--webhook", url]) == 0
    finally:
        os.umask(umask)
    config = Path("stack/deploy/alertmanager/alertmanager.yml")
    assert all(path.stat().st_mode & 0o004 for path in Path("stack/grafana/dashboards").iterdir())
    subprocess.run([program("amtool"), "check-config", config], check=True)
    assert main(["stack", "stack"]) == 1
    assert "--force" in capsys.readouterr().err
    assert yaml.safe_load(config.read_text())["receivers"][0]["webhook_configs"] == [{"url": url}]
    assert main(["stack", "stack", "--force"]) == 0
    assert url not in config.read_text()
