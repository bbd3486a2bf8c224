import subprocess
import threading

import pynvml
import pytest
from fake_nvml import MIG_ID, FakeNvml, uuid
from helpers import Scrape, eventually, rows, run_json, warnings

from rl_exporter.hardware import sampler

SERIES_BY_CALL = {
    "TemperatureV": {"temperature_celsius"},
    "PowerUsage": {"power_watts"},
    "EnforcedPowerLimit": {"power_limit_watts"},
    "TotalEnergyConsumption": {"energy_joules_total"},
    "MemoryInfo": {"memory_used_bytes", "memory_total_bytes"},
    "CurrentClocksEventReasons": {"throttled"},
    "Name": {"info"},
    "UtilizationRates": {"utilization_ratio", "memory_bandwidth_ratio"}
    | {f"sampled_utilization_ratio_{part}" for part in ("bucket", "count", "sum")},
}
ALL_SERIES = set().union(*SERIES_BY_CALL.values())


@pytest.fixture
def nvml(monkeypatch):
    def install(visible=None, **options):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return FakeNvml(monkeypatch.setattr, **options)

    return install


def series(run, **labels):
    return {
        sample.name.removeprefix("rl_gpu_")
        for sample in Scrape(run).samples
        if sample.name.startswith("rl_gpu_") and labels.items() <= sample.labels.items()
    }


def test_the_recorded_h100(nvml, start, caplog):
    nvml()
    run = start()
    eventually(lambda: series(run) == ALL_SERIES)  # it has no fan
    scrape = Scrape(run)
    assert scrape("rl_gpu_temperature_celsius", gpu="0", uuid=uuid(0)) == 61
    assert (scrape("rl_gpu_power_watts"), scrape("rl_gpu_power_limit_watts")) == (695.194, 700)
    assert round(scrape("rl_gpu_memory_used_bytes") / 2**20) == 883
    assert scrape("rl_gpu_utilization_ratio") == 1
    assert scrape("rl_gpu_memory_bandwidth_ratio") == 0.32
    assert scrape("rl_gpu_energy_joules_total") == 0
    assert [s.labels["reason"] for s in scrape.all("rl_gpu_throttled") if s.value] == ["power_cap"]
    assert scrape("rl_gpu_info", model="NVIDIA H100 80GB HBM3", driver="580.178.04") == 1
    run.close()
    assert run_json(run)["device"] == "cuda"
    assert rows(run, "system")[-1]["gpu_power_watts"] == "695.194"
    assert not warnings(caplog)


def test_a_card_with_a_fan_and_an_old_driver(nvml, start):
    fake = nvml()
    fake.overrides["nvmlDeviceGetFanSpeed"] = lambda: 45
    energy = iter(range(5_000_000, 10**9, 2500))
    fake.overrides["nvmlDeviceGetTotalEnergyConsumption"] = energy.__next__
    for call in ("TemperatureV", "CurrentClocksEventReasons"):
        fake.fail(f"nvmlDeviceGet{call}", pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    run = start()
    eventually(lambda: series(run) == ALL_SERIES | {"fan_speed_ratio"})
    assert Scrape(run)("rl_gpu_fan_speed_ratio") == 0.45
    eventually(lambda: Scrape(run)("rl_gpu_energy_joules_total") == 2.5)


@pytest.mark.parametrize("call", SERIES_BY_CALL)
def test_a_failing_field_takes_only_its_own_series(nvml, start, caplog, call):
    nvml().fail(f"nvmlDeviceGet{call}", pynvml.NVML_ERROR_UNKNOWN)
    run = start()
    eventually(lambda: series(run) == ALL_SERIES - SERIES_BY_CALL[call])
    eventually(lambda: Scrape(run)("rl_exporter_errors_total"))
    assert len(warnings(caplog)) == 1


def test_a_lost_card_leaves_the_others(nvml, start):
    fake = nvml(cards=2)
    run = start()
    eventually(lambda: series(run, gpu="1") == ALL_SERIES)
    fake.fail(1, pynvml.NVML_ERROR_GPU_IS_LOST)
    eventually(lambda: series(run, gpu="1") <= {"info"})
    assert series(run, gpu="0") == ALL_SERIES


def test_a_blocked_call_takes_only_its_own_series(nvml, start, monkeypatch):
    monkeypatch.setattr(sampler, "_FAULT_SECONDS", 3)
    fake = nvml()
    run = start()
    eventually(lambda: series(run) == ALL_SERIES)
    unblock = threading.Event()
    fake.overrides["nvmlDeviceGetPowerUsage"] = lambda: unblock.wait(60) and 1000
    eventually(lambda: series(run) == ALL_SERIES - {"power_watts"})
    assert Scrape(run)("rl_exporter_errors_total", source="GPU power")
    unblock.set()
    eventually(lambda: Scrape(run)("rl_gpu_power_watts") == 1)


def test_a_blocked_driver_delays_neither_start_nor_exit(script):
    script("""
        import pynvml
        pynvml.nvmlInit = lambda: time.sleep(60)
        start_exporter().step()
    """).finish(timeout=20)


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (None, [0, 1, 2]),
        ("2,0", [0, 2]),
        ("GPU-11", [1]),
        ("1,7,2", [1]),
        ("GPU-", []),
        ("0,0", []),
        ("-1", []),
        ("", []),
    ],
)
def test_only_the_run_s_cards(nvml, start, visible, expected):
    nvml(visible, cards=3)
    run = start()
    eventually(lambda: run_json(run)["device"] == ("cuda" if expected else "cpu"))
    wanted = {(str(index), uuid(index)) for index in expected}

    def found():
        return {(s.labels["gpu"], s.labels["uuid"]) for s in Scrape(run).all("rl_gpu_info")}

    eventually(lambda: found() == wanted)


def test_a_mig_slice_has_its_own_memory_and_its_parent_s_sensors(nvml, start):
    fake = nvml(MIG_ID, cards=2)
    fake.overrides["nvmlDeviceGetMemoryInfo", "slice"] = lambda: pynvml.c_nvmlMemory_t(10, 6, 4)
    fake.fail("nvmlDeviceGetUtilizationRates", pynvml.NVML_ERROR_NOT_SUPPORTED)
    run = start()
    eventually(lambda: series(run) == ALL_SERIES - SERIES_BY_CALL["UtilizationRates"])
    assert Scrape(run)("rl_gpu_memory_used_bytes", gpu="1", uuid=MIG_ID) == 4


def test_cards_chosen_after_the_start(nvml, start, monkeypatch):
    nvml(cards=2)
    run = start()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    eventually(lambda: [s.labels["gpu"] for s in Scrape(run).all("rl_gpu_info")] == ["1"])


def test_nothing_asks_torch_to_start_cuda(nvml, start, monkeypatch):
    torch = pytest.importorskip("torch")
    asked = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: asked.append("start"))
    monkeypatch.setattr(torch.cuda.random, "_lazy_init", torch.cuda._lazy_init)
    nvml()
    run = start()
    run.checkpoints({}).save()
    assert series(run) == ALL_SERIES
    assert not asked


@pytest.mark.gpu
def test_a_real_card_agrees_with_nvidia_smi_and_torch(script):
    process = script("""
        import torch
        run = start_exporter()
        time.sleep(5)
        say(run.url, torch.cuda.is_initialized())
        held = torch.ones(2**28, device="cuda")
        input()
    """)
    url, initialised = process.line().split()
    assert initialised == "False"
    eventually(lambda: Scrape(url)("rl_torch_memory_allocated_bytes") == 2**30, 60)
    query = "--query-gpu=uuid,memory.used,power.limit,temperature.gpu"
    answer = subprocess.check_output(["nvidia-smi", query, "--format=csv,noheader,nounits"])
    card, used, limit, temperature = answer.decode().splitlines()[0].split(", ")
    scrape = Scrape(url)
    assert scrape("rl_gpu_memory_used_bytes", uuid=card) / 2**20 == pytest.approx(int(used), abs=2)
    assert scrape("rl_gpu_power_limit_watts", uuid=card) == float(limit)
    assert scrape("rl_gpu_temperature_celsius", uuid=card) == pytest.approx(int(temperature), abs=5)
    assert not scrape.all("rl_exporter_errors_total")
