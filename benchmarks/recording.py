"""The recording calls: time on the calling thread, and all the CPU that they cause."""

import multiprocessing
import time
import timeit

import numpy as np
import torch

from rl_exporter import start_exporter

from . import peers
from .harness import Row, per_call, row

PROMETHEUS, MULTIPROCESS, PYTHEUS = "prometheus_client", "its multiprocess mode", "pytheus"
LIKE_PROMETHEUS = {PROMETHEUS: "plain", MULTIPROCESS: "multiprocess", PYTHEUS: "rust"}
KINDS = {
    "Python numbers": (37.5, 200),
    "NumPy scalars": (np.float32(37.5), np.int64(200)),
    "CPU tensors": (torch.tensor(37.5), torch.tensor(200)),
}


def namespace(run):
    return {
        "run": run,
        "plain": peers.prometheus(),
        "few": peers.prometheus((peers.FEW_BUCKETS,) * 2),
        "multiprocess": peers.prometheus_multiprocess(),
        "rust": peers.pytheus(),
        "otel": peers.opentelemetry(),
        "nothing": lambda: None,
    }


def steps(n):
    return {
        "ours": f"run.step({n})",
        **{name: f"{peer}.steps.inc({_number(n)})" for name, peer in LIKE_PROMETHEUS.items()},
        "OpenTelemetry": f"otel.steps.add({_number(n) or 1})",
    }


def episode(x="x", n="n"):
    # A peer takes only Python's numbers, and converts each once.
    convert = f"r, s = {_number(x)}, {_number(n)}; "
    observe = "{0}.episodes.inc(); {0}.reward.observe(r); {0}.length.observe(s); {0}.last.set(r)"
    return {
        "ours": f"run.episode({x}, {n})",
        **{name: convert + observe.format(peer) for name, peer in LIKE_PROMETHEUS.items()},
        "prometheus_client with 8 buckets": convert + observe.format("few"),
        "OpenTelemetry": convert
        + "otel.episodes.add(1); otel.reward.record(r); otel.length.record(s); otel.last.set(r)",
    }


def log(x="x", names=peers.NAMES):
    def each(call):
        return "; ".join(
            call.replace("NAME", repr(name)).replace("X", _number(x)) for name in names
        )

    return {
        "ours": f"run.log({', '.join(f'{name}={x}' for name in names)})",
        PROMETHEUS: each("plain.value.labels(NAME).set(X)"),
        MULTIPROCESS: each("multiprocess.value.labels(NAME).set(X)"),
        PYTHEUS: each("rust.value.labels({'name': NAME}).set(X)"),
        "OpenTelemetry": each("otel.value.set(X, {'name': NAME})"),
    }


def _number(name):
    return f"{name}.item()" if name.startswith("boxed") else name


def calling_thread(run, where="", kinds=KINDS):
    names = namespace(run)
    rows = [row(f"`step()`{where}", per_call(steps(""), names), "2x prometheus_client")]
    for kind, (x, n) in kinds.items():
        plain = kind == "Python numbers"
        names |= {"x": x, "n": n, "boxed_x": x, "boxed_n": n}
        x, n = ("x", "n") if plain else ("boxed_x", "boxed_n")
        for case, statements, target in (
            ("`step(n)`", steps(n), ""),
            ("`episode()`", episode(x, n), "6x prometheus_client"),
            ("`log()` of five", log(x), "4x prometheus_client"),
        ):
            costs = per_call(statements, names, rounds=100 if target and plain else 25)
            rows.append(row(f"{case}, {kind}{where}", costs, target * plain))
    return rows


def other_calls(run):
    names = namespace(run) | {"x": 1.5, "checkpoints": run.checkpoints({})}
    yield Row("an empty Python call", per_call({"": "nothing()"}, names)[""], {})
    yield row("`log()` of one", per_call(log(names=["kl"]), names))
    first, second = log(names=["epoch", "kl", "lr"]), log(names=["epoch", "loss", "entropy"])
    in_turn = {name: f"{first[name]}; {second[name]}" for name in first}
    yield row("two `log()` calls of three, with one first name", per_call(in_turn, names))
    yield row("`update()`", per_call(steps("") | {"ours": "run.update()"}, names))
    timed = {name: f"with {peer}.phase.time(): pass" for name, peer in LIKE_PROMETHEUS.items()}
    yield row("`with phase()`", per_call({"ours": "with run.phase('a'): pass", **timed}, names))
    yield Row("`run.steps`", per_call({"": "run.steps"}, names)[""], {})
    yield Row("`summary()`", per_call({"": "run.summary()"}, names, calls=50)[""], {})
    idle = {"ours": "checkpoints.save_if_due()", PROMETHEUS: "plain.steps.inc()"}
    yield row("`save_if_due()`, nothing due", per_call(idle, names), "1x")
    names["checkpoints"] = run.checkpoints({}, every_steps=10**12)
    yield row("the same with `every_steps`", per_call(idle, names), "1x")
    for count in (8, 1000):
        names |= {"rewards": np.linspace(1, 90, count), "lengths": np.full(count, 200)}
        loop = "for x, n in zip(rewards.tolist(), lengths.tolist()): "
        statements = {name: loop + code for name, code in episode().items()}
        statements["ours"] = "run.episodes(rewards, lengths)"
        yield row(f"`episodes()` of {count:,}", per_call(statements, names, 1 + 500 // count, 9))


def all_cpu():
    """Until the records are in files, on every thread. Only peers that write files are compared."""
    rewards = np.random.default_rng(0).normal(50, 100, 20_000).tolist()
    cases = {
        "an episode": {
            "ours": "it.step(200); it.episode(x, 200)",
            "SB3's CSV logger": "it.record('step', i); it.record('r', x); "
            "it.record('l', 200); it.dump()",
            "TensorBoard": "it.add_scalar('r', x, i); it.add_scalar('l', 200, i)",
        },
        "five values": {
            "ours": log()["ours"].replace("run", "it"),
            "SB3's CSV logger": "".join(f"it.record('{n}', x); " for n in peers.NAMES)
            + "it.dump()",
            "TensorBoard": "; ".join(f"it.add_scalar('{n}', x, i)" for n in peers.NAMES),
        },
    }
    makers = {
        "ours": start_exporter,
        "SB3's CSV logger": peers.sb3_csv,
        "TensorBoard": peers.tensorboard,
    }
    for case, statements in cases.items():
        costs = {}
        for name, code in statements.items():
            some = rewards[:2000] if name == "TensorBoard" else rewards * 5
            it = makers[name]()
            before = time.process_time()
            timeit.timeit(f"for i, x in enumerate(some): {code}", globals=locals(), number=1)
            it.close()
            costs[name] = (time.process_time() - before) / len(some)
        yield row(f"all CPU for {case}, files included", costs, "2x SB3" * (case == "an episode"))


def measure():
    with start_exporter("recording") as run:
        yield from calling_thread(run)
        yield from other_calls(run)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            python = dict(list(KINDS.items())[:1])
            yield from pool.apply(calling_thread, (run, ", in a worker", python))
    yield from all_cpu()
