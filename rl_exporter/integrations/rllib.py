"""RLlib, on its current API stack."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from ..arguments import MAX_NAME_LENGTH, PLAIN_NUMBERS
from ..extras import needs
from ..run import Run

with needs("ray"):
    from ray.rllib.callbacks.callbacks import RLlibCallback


def exporter_callback(run: Run) -> type:
    """A class for `config.callbacks()`. RLlib makes an instance of it in each actor."""

    class ExporterCallback(RLlibCallback):  # type: ignore[misc]
        def on_episode_step(self, *, env_runner: Any, **_: Any) -> None:
            if not env_runner.config.in_evaluation:
                run.step()

        def on_episode_end(
            self, *, episode: Any, env_runner: Any, prev_episode_chunks: Any = None, **_: Any
        ) -> None:
            # `episode` is only what came since the last sample.
            chunks = [*(prev_episode_chunks or ()), episode]
            run.episode(
                sum(chunk.get_return() for chunk in chunks),
                sum(map(len, chunks)),
                group="eval" if env_runner.config.in_evaluation else "train",
            )

        def on_train_result(self, *, result: Mapping[str, Any], **_: Any) -> None:
            run.log(dict(_learner_values(result.get("learners", {}))))

    return ExporterCallback


def _learner_values(learners: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for module, values in learners.items():
        if module != "__all_modules__" and isinstance(values, Mapping):
            # RLlib fills every value with NaN in an iteration that had no update.
            numbers = {k: v for k, v in values.items() if type(v) in PLAIN_NUMBERS}
            if not math.isnan(numbers.get("num_module_steps_trained", 0)):
                yield from ((f"{module}/{key}"[-MAX_NAME_LENGTH:], v) for key, v in numbers.items())
