"""Random number generators: the program's own, and the global ones."""

import random
from typing import Any

import numpy as np
import torch

from ..health import logger

TYPES = (np.random.Generator, np.random.RandomState, torch.Generator, random.Random)


def kind_of(generator: Any) -> str:
    if isinstance(generator, torch.Generator):
        return f"torch {generator.device.type}"
    if isinstance(generator, np.random.Generator):
        return f"numpy {type(generator.bit_generator).__name__}"
    return "python" if isinstance(generator, random.Random) else "legacy numpy"


def new(kind: str) -> Any:
    library, _, variant = kind.partition(" ")
    if library == "torch":
        return torch.Generator(variant if torch.cuda.is_available() else "cpu")
    if library == "numpy":
        bit_generators: list[Any] = np.random.BitGenerator.__subclasses__()
        return np.random.Generator({c.__name__: c for c in bit_generators}[variant]())
    return random.Random() if library == "python" else np.random.RandomState()


def can_load(generator: Any, kind: str) -> bool:
    both_torch = isinstance(generator, torch.Generator) and kind.startswith("torch")
    return both_torch or kind == kind_of(generator)


def state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.get_state()


def load_state(generator: Any, kind: str, state: Any) -> None:
    if kind != kind_of(generator):
        logger.warning("rl-exporter: a %s generator can't go on as %s", kind, kind_of(generator))
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


def global_state() -> dict[str, Any]:
    """Already safe to load, but for the entry "numpy"."""
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch.get_rng_state(),
        # Asking would start CUDA, and then there is no state worth keeping.
        "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
    }


def load_global_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["cuda"] and torch.cuda.is_available():
        torch.cuda.init()  # or a manual_seed() from before would be applied after this
        torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])
