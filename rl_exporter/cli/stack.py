"""Write Prometheus, Alertmanager and Grafana, with the dashboards and alerts, into a folder."""

import argparse
import json
import shlex
from pathlib import Path

from .. import settings
from ..outputs import discovery

_PACKAGE = Path(__file__).parent.parent
_PATTERNS = ("deploy/**/*", "grafana/dashboards/*", "grafana/kustomization.yaml")
_RECEIVERS = Path("deploy/alertmanager/alertmanager.yml")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", type=Path)
    parser.add_argument("--webhook", metavar="URL", type=_url, help="post alerts to this URL")
    parser.add_argument("--slack", metavar="URL", type=_url, help="a Slack incoming webhook")
    parser.add_argument("--force", action="store_true", help="overwrite files that differ")


def run(options: argparse.Namespace) -> None:
    files = _shipped_files()
    files[_RECEIVERS] += _receivers(options.webhook, options.slack).encode()
    paths = {options.directory / name: content for name, content in files.items()}
    edited = [path for path, new in paths.items() if path.exists() and path.read_bytes() != new]
    if edited and not options.force:
        raise FileExistsError(f"{edited[0]} differs, so nothing was written. --force overwrites it")
    for path, content in paths.items():
        discovery.make_directory(path.parent)
        path.write_bytes(content)
        path.chmod(0o644)  # the containers run as other users
    targets = settings.from_environment("targets_directory") or discovery.default_directory()
    discovery.make_directory(targets)
    compose = shlex.quote(str(options.directory / "deploy/compose.yaml"))
    print(f"Start it:  docker compose -f {compose} up -d\nGrafana:   http://127.0.0.1:3000")


def _shipped_files() -> dict[Path, bytes]:
    """A wheel carries the files inside the package; a checkout has them beside it."""
    root = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent
    paths = (path for pattern in _PATTERNS for path in root.glob(pattern) if path.is_file())
    return {path.relative_to(root): path.read_bytes() for path in paths}


def _receivers(webhook: str | None, slack: str | None) -> str:
    """Lines that continue the file's last receiver. JSON is YAML, and quotes any URL."""
    text = "{{ range .Alerts }}{{ .Annotations.summary }} {{ .Annotations.action }}\n{{ end }}"
    configs = {
        "webhook_configs": webhook and {"url": webhook},
        "slack_configs": slack and {"api_url": slack, "text": text, "send_resolved": True},
    }
    return "".join(f"    {key}: {json.dumps([one])}\n" for key, one in configs.items() if one)


def _url(text: str) -> str:
    if not text.startswith(("http://", "https://")):
        raise argparse.ArgumentTypeError("must start with http:// or https://")
    return text
