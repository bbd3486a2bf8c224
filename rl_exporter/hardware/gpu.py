"""NVIDIA cards, through NVML. Each reading is a probe of its own, so that it fails alone."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import pynvml

from .. import catalog
from ..catalog import Point
from ..histogram import Histogram
from .sampler import Lane, Probe
from .visible import visible_devices

_REASONS = {
    "power_cap": 0x4,  # normal at full load
    "hardware_slowdown": 0x8,
    "software_thermal": 0x20,
    "hardware_thermal": 0x40,
    "power_brake": 0x80,
}
# The card or its driver has no such reading, which is no fault.
_UNAVAILABLE = {
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
}
_NO_DRIVER = {pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED}

Reading = Callable[[], Iterator[Point]]


def _ask(handle: Any, *calls: tuple[Any, ...]) -> Any:
    """The answer to the first call that the driver supports, or None."""
    for name, *arguments in calls:
        try:
            return getattr(pynvml, f"nvmlDeviceGet{name}")(handle, *arguments)
        except pynvml.NVMLError as error:
            if error.value not in _UNAVAILABLE:
                raise
    return None


class Card:
    def __init__(self, uuid: str, handle: Any) -> None:
        self._memory_handle = self._handle = handle
        if uuid.startswith("MIG-"):  # a slice has its own memory, and its parent's sensors
            self._handle = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle)
        self._labels = (str(pynvml.nvmlDeviceGetIndex(self._handle)), uuid)
        self._energy_before: int | None = None
        self._energy = 0.0
        self._sampled = Histogram([tenths / 10 for tenths in range(10)])
        self.torch_index: int | None = None

        def scaled(metric: catalog.Metric, per_unit: int, *calls: tuple[Any, ...]) -> Reading:
            return functools.partial(self._scaled, metric, per_unit, calls)

        temperature = (("TemperatureV", 0), ("Temperature", 0))
        readings: dict[str, tuple[Reading, float]] = {
            "utilisation": (self._utilization, 1),
            "memory": (self._memory, 2),
            "power": (scaled(catalog.GPU_POWER, 1000, ("PowerUsage",)), 2),
            "temperature": (scaled(catalog.GPU_TEMPERATURE, 1, *temperature), 4),
            "throttling": (self._throttling, 4),
            "fan": (scaled(catalog.GPU_FAN, 100, ("FanSpeed",)), 8),
            "power limit": (scaled(catalog.GPU_POWER_LIMIT, 1000, ("EnforcedPowerLimit",)), 8),
            "allocator": (self._torch_memory, 8),
            "energy": (self._read_energy, 8),
            "model": (self._info, 64),
        }
        # A smaller share than other probes get, since a host has many cards.
        self.probes = [
            Probe(f"GPU {name}", read, interval, core_share=0.0003)
            for name, (read, interval) in readings.items()
        ]

    def _scaled(
        self, metric: catalog.Metric, per_unit: int, calls: tuple[tuple[Any, ...], ...]
    ) -> Iterator[Point]:
        if (answer := _ask(self._handle, *calls)) is not None:
            yield Point(metric, answer / per_unit, self._labels)

    def _utilization(self) -> Iterator[Point]:
        if (rates := _ask(self._handle, ("UtilizationRates",))) is not None:
            self._sampled.add(rates.gpu / 100)
            yield Point(catalog.GPU_UTILIZATION, rates.gpu / 100, self._labels)
            yield Point(catalog.GPU_BANDWIDTH, rates.memory / 100, self._labels)
            yield Point(catalog.GPU_SAMPLED_UTILIZATION, self._sampled.distribution(), self._labels)

    def _memory(self) -> Iterator[Point]:
        # Version 2 leaves out what the driver reserves, as nvidia-smi does.
        calls = (("MemoryInfo", pynvml.nvmlMemory_v2), ("MemoryInfo",))
        if (memory := _ask(self._memory_handle, *calls)) is not None:
            yield Point(catalog.GPU_MEMORY_USED, memory.used, self._labels)
            yield Point(catalog.GPU_MEMORY_TOTAL, memory.total, self._labels)

    def _throttling(self) -> Iterator[Point]:
        calls = (("CurrentClocksEventReasons",), ("CurrentClocksThrottleReasons",))
        if (bits := _ask(self._handle, *calls)) is not None:
            for reason, bit in _REASONS.items():
                yield Point(catalog.GPU_THROTTLED, int(bool(bits & bit)), (*self._labels, reason))

    def _read_energy(self) -> Iterator[Point]:
        if (millijoules := _ask(self._handle, ("TotalEnergyConsumption",))) is not None:
            if self._energy_before is not None:  # the count restarts when the driver is reloaded
                self._energy += max(millijoules - self._energy_before, 0) / 1000
            self._energy_before = millijoules
            yield Point(catalog.GPU_ENERGY, self._energy, self._labels)

    def _info(self) -> Iterator[Point]:
        model = _ask(self._memory_handle, ("Name",)) or ""
        labels = (*self._labels, model, pynvml.nvmlSystemGetDriverVersion())
        yield Point(catalog.GPU_INFO, 1, labels)

    def _torch_memory(self) -> Iterator[Point]:
        if self.torch_index is not None and (cuda := _started_cuda()):
            statistics = cuda.memory_stats_as_nested_dict(self.torch_index)
            for metric, key in (
                (catalog.TORCH_ALLOCATED, "allocated_bytes"),
                (catalog.TORCH_RESERVED, "reserved_bytes"),
            ):
                yield Point(metric, statistics[key]["all"]["current"], self._labels)


def _started_cuda() -> Any:
    """`torch.cuda`, if the program has already started it."""
    cuda: Any = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if hasattr(cuda, "is_initialized") and cuda.is_initialized() else None


class Cards:
    """Keeps a lane's probes in step with the run's cards, which a script may choose late."""

    def __init__(self, lane: Lane, visible_setting: Callable[[], str | None]) -> None:
        self.any_found: bool | None = None
        self._lane = lane
        self._visible_setting = visible_setting
        self._handles: dict[str, Any] | None = None  # by UUID, in NVML's order
        self._cards: dict[str, Card] = {}
        self._finder = Probe("GPU discovery", self._find, 4)
        lane.probes = [self._finder]

    def _find(self) -> list[Point]:
        try:
            self._choose_cards()
        except pynvml.NVMLError as error:
            if error.value not in _NO_DRIVER:
                raise
            self._lane.stop()
        finally:
            self._lane.probes = [self._finder, *(p for c in self._cards.values() for p in c.probes)]
            self.any_found = bool(self._cards)
        return []

    def _choose_cards(self) -> None:
        if self._handles is None:
            pynvml.nvmlInit()
            self._handles = dict(_host_cards())
        uuids = visible_devices(self._visible_setting(), list(self._handles))
        torch_uuids = uuids
        if cuda := _started_cuda():
            # CUDA's numbering can differ from NVML's on a host with unlike cards.
            cards = map(cuda.get_device_properties, range(cuda.device_count()))
            torch_uuids = [f"GPU-{card.uuid}" for card in cards]
            if set(torch_uuids) <= set(self._handles):
                uuids = torch_uuids
        self._cards = {uuid: card for uuid, card in self._cards.items() if uuid in uuids}
        for index, uuid in enumerate(uuids):
            if uuid.startswith("MIG-") and uuid not in self._cards:
                self._cards[uuid] = Card(uuid, pynvml.nvmlDeviceGetHandleByUUID(uuid))
            elif uuid not in self._cards and self._handles[uuid] is not None:
                self._cards[uuid] = Card(uuid, self._handles[uuid])
            if uuid in self._cards and index < len(torch_uuids):
                self._cards[uuid].torch_index = index


def _host_cards() -> Iterator[tuple[str, Any]]:
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            yield pynvml.nvmlDeviceGetUUID(handle), handle
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NO_PERMISSION:  # CUDA doesn't count those
                yield f"lost-{index}", None
