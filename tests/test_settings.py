import dataclasses
import math
from collections import UserList
from pathlib import Path

import pytest
from helpers import Scrape, run_json, spools

from rl_exporter.settings import resolve


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *(("name", name) for name in ("../up", "/etc", "..", "a\\b", "", 3, "x" * 300)),
        ("run_id", "../up"),
        ("port", 70000),
        ("port", "80"),
        ("directory", 3),
        *(("labels", {name: 1}) for name in ("le", "run", "group", "a-b", "__name__", "1a", 2)),
        ("labels", {"seed": None}),
        ("labels", {"seed": ""}),
        ("labels", ["seed"]),
        ("config", "lr=1"),
        ("total_steps", 0),
        ("resume", "no"),
        ("ram_threshold", 90),
        ("ram_stop", 0),
        ("memory_limit", -1),
        ("on_low_memory", "print"),
        ("on_low_memory", lambda needed: None),
        ("window", 0),
        ("reward_buckets", [2, 1]),
        ("reward_buckets", [math.nan]),
        ("reward_buckets", []),
        ("print_every", -1),
        ("otlp_endpoint", "collector:4318"),
        ("token", "two words"),
        ("tls_certificate", "alone.pem"),
        ("tls_key", "alone.pem"),
    ],
)
def test_a_wrong_option_is_named_and_starts_nothing(start, option, value):
    with pytest.raises((TypeError, ValueError), match=option):
        start(**{option: value})
    assert not Path("runs").exists()
    assert not spools()


def test_the_environment_gives_defaults_and_an_argument_wins(start, monkeypatch):
    monkeypatch.setenv("RL_EXPORTER_DIRECTORY", "elsewhere")
    monkeypatch.setenv("RL_EXPORTER_LABELS", "seed=3, team=a=b")
    monkeypatch.setenv("RL_EXPORTER_RAM_THRESHOLD", "0.5")
    run = start(ram_threshold=0.8)
    assert run.directory.parent == Path("elsewhere/test").absolute()
    assert Scrape(run)("rl_memory_threshold_ratio", seed="3", team="a=b") == 0.8


@pytest.mark.parametrize("setting", ["PORT=http", "PORT=-1", "RESUME=maybe", "LABELS=seed"])
def test_a_wrong_variable_is_named(start, monkeypatch, setting):
    variable, value = f"RL_EXPORTER_{setting}".split("=")
    monkeypatch.setenv(variable, value)
    with pytest.raises(ValueError, match=variable):
        start()


def test_own_reward_buckets(start):
    run = start(reward_buckets=[0, 10, math.inf])
    run.episodes([-1, 10, 11])
    assert [s.value for s in Scrape(run).all("rl_episode_reward_bucket")] == [1, 2, 3]
    assert Scrape(run)("rl_episode_reward_sum") is None


def test_the_port_variable_of_a_kubernetes_service_is_not_an_option(monkeypatch):
    monkeypatch.setenv("RL_EXPORTER_PORT", "tcp://192.0.2.1:9464")
    assert resolve("test").port is None


def test_any_kind_of_list_stays_a_list():
    assert resolve("test", config={"net": UserList([32, 32])}).config == {"net": [32, 32]}


def test_a_config_reads_the_same_in_every_process():
    config = resolve(
        "test", config={"schedule": lambda: 1, "tasks": {"b", "a"}, "a": "x at 0x1"}
    ).config
    assert "0x" not in config["schedule"]
    assert (config["tasks"], config["a"]) == (["a", "b"], "x at 0x1")


def test_a_dataclass_field_that_is_set_later(start):
    fields = [("lr", float, 0.1), ("batch", int, dataclasses.field(init=False))]
    run = start(config=dataclasses.make_dataclass("Config", fields)())
    assert run_json(run)["config"] == {"lr": 0.1, "batch": None}
