"""Replays what a real H100 answered, through pynvml's own functions and errors."""

import json
import types
from pathlib import Path

import pynvml

RECORDING = json.loads((Path(__file__).parent / "data/nvml_h100.json").read_text())
MIG_ID = "MIG-11111111-2222-3333-4444-555555555555"


def uuid(index):
    return f"GPU-{index}{index}000000-0000-0000-0000-000000000000"


class FakeNvml:
    """`overrides` maps a call's name, or (name, card), to a function that answers instead."""

    def __init__(self, patch=setattr, cards=1, state="busy"):
        self.overrides = {}
        self._answers = {(a["call"], *a["args"]): a for a in RECORDING[state]}
        for name, *_ in self._answers:
            patch(pynvml, name, lambda card, *given, name=name: self._answer(name, card, given))
        patch(pynvml, "nvmlInit", lambda: None)
        patch(pynvml, "nvmlSystemGetDriverVersion", lambda: RECORDING["driver"])
        patch(pynvml, "nvmlDeviceGetCount", lambda: cards)
        patch(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: index)
        patch(pynvml, "nvmlDeviceGetHandleByUUID", {MIG_ID: "slice"}.__getitem__)
        patch(pynvml, "nvmlDeviceGetDeviceHandleFromMigDeviceHandle", lambda handle: cards - 1)
        patch(pynvml, "nvmlDeviceGetIndex", lambda card: card)
        patch(pynvml, "nvmlDeviceGetUUID", uuid)

    def fail(self, key, code):
        def failing():
            raise pynvml.NVMLError(code)

        self.overrides[key] = failing

    def _answer(self, name, card, arguments):
        for key in (card, (name, card), name):
            if key in self.overrides:
                return self.overrides[key]()
        answer = self._answers[(name, *arguments)]
        if "error" in answer:
            raise pynvml.NVMLError(answer["code"])
        value = answer["value"]
        return types.SimpleNamespace(**value) if isinstance(value, dict) else value
