import copy
import gc
import threading
import time
import weakref

import numpy as np
import pytest
from helpers import column, eventually, rows
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rl_exporter import deferred
from rl_exporter.tracking.tracker import Tracker


def plain_loop(rewards, dones, gamma=1.0):
    """(reward, length, step, discounted return) of each episode."""
    episodes, paid = [], [[] for _ in rewards[0]]
    for tick, (step_rewards, step_dones) in enumerate(zip(rewards, dones, strict=True), 1):
        for env, (reward, done) in enumerate(zip(step_rewards, step_dones, strict=True)):
            paid[env].append(float(reward))
            if done:
                discounted = sum(gamma**age * each for age, each in enumerate(paid[env]))
                episodes.append((sum(paid[env]), len(paid[env]), tick * len(paid), discounted))
                paid[env] = []
    return np.array(episodes).reshape(-1, 4)


def recorded(run, *columns):
    run.close()
    return np.array([column(run, name) for name in columns]).T


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    seed=st.integers(0, 2**32),
    envs=st.integers(1, 40),
    steps=st.integers(1, 120),
    chance=st.sampled_from([0, 0.02, 0.3, 1]),
    kind=st.sampled_from(["float16", "float32", "float64", "int8"]),
    convert=st.sampled_from([np.asarray, np.ndarray.tolist, lambda array: array.astype(float)]),
)
def test_the_tracker_matches_a_plain_loop(start, seed, envs, steps, chance, kind, convert):
    random = np.random.default_rng(seed)
    rewards = random.normal(0, 30, (steps, envs)).astype(kind)
    dones = random.random((steps, envs)) < chance
    run = start()
    tracker = run.tracker(envs, gamma=0.9)
    for step_rewards, step_dones in zip(rewards, dones, strict=True):
        tracker.step(convert(step_rewards), convert(step_dones))
    assert run.steps == steps * envs
    expected = plain_loop(rewards, dones, 0.9)
    np.testing.assert_allclose(
        recorded(run, "reward", "length", "step"), expected[:, :3], atol=1e-9
    )
    np.testing.assert_allclose(column(run, "value", "values"), expected[:, 3], atol=1e-9)


def test_half_precision_tensors_do_not_drift(run):
    torch = pytest.importorskip("torch")
    for kind in (torch.float16, torch.bfloat16):
        tracker = run.tracker(1)
        for step in range(1, 5001):
            tracker.step(
                torch.ones(1, dtype=kind, requires_grad=True), torch.tensor([step == 5000])
            )
    assert recorded(run, "reward", "length").tolist() == [[5000, 5000]] * 2


def test_a_wrong_shape_gives_both_and_counts_nothing(run):
    tracker = run.tracker(4)
    with pytest.raises(ValueError, match=r"rewards has shape \(4, 1\), but must have \(4,\)"):
        tracker.step(np.ones((4, 1)), np.ones(4, bool))
    with pytest.raises(ValueError, match=r"dones has shape \(1,\), but must have \(4,\)"):
        tracker.step(np.ones(4), [True])
    with pytest.raises(TypeError, match="rewards"):
        tracker.step(np.array(list("abcd")), np.ones(4, bool))
    with pytest.raises(ValueError, match="gamma"):
        run.tracker(4, gamma=2)
    assert run.steps == 0
    tracker.step(np.ones(4), np.ones(4, bool))
    assert recorded(run, "reward", "length").tolist() == [[1, 1]] * 4


def test_reset_success_copies_and_evaluation(run):
    tracker = run.tracker(2, group="eval")
    tracker.step([1, 1], [0, 0])
    tracker = copy.deepcopy(tracker)
    tracker.reset([True, False])
    tracker.step([1, 1], [1, 1], success=[True, np.nan])
    assert run.steps == 0
    assert recorded(run, "reward").tolist() == [[1], [2]]
    assert [(row["name"], row["value"]) for row in rows(run, "values")] == [("eval/success", "1.0")]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_logging_a_tensor_keeps_no_graph(run, device, recwarn):
    torch = pytest.importorskip("torch")
    activations = torch.ones(3, requires_grad=True, device=device) * 2
    alive = weakref.ref(activations)
    run.log(
        loss=activations.square().sum(), half=torch.ones(1, dtype=torch.bfloat16, device=device)
    )
    del activations
    gc.collect()
    assert alive() is None
    with pytest.raises(TypeError, match=r"loss .* shape \(2,\)"):
        run.log(fine=1, loss=torch.ones(2, device=device))
    eventually(lambda: run.summary().values == {"loss": 12, "half": 1})
    assert not recwarn


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Makes CPU tensors take the GPU's path: its logic is checked, but not CUDA's behaviour."""
    torch = pytest.importorskip("torch")
    zeros = torch.zeros
    monkeypatch.setattr(torch, "zeros", lambda *shape, pin_memory=0, **rest: zeros(*shape, **rest))
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)

    class OnGpu(torch.Tensor):
        is_cuda, is_cpu = True, False

        def to(self, *device, **options):
            return self.as_subclass(torch.Tensor).to(*device, **options)

    yield lambda tensor: tensor.clone().as_subclass(OnGpu)
    deferred.flush()


def test_blocks_give_the_same_episodes_while_another_thread_flushes(pretend_gpu, run):
    import torch

    all_rewards, all_dones = torch.randn(3000, 5).half(), torch.rand(3000, 5) < 0.1
    rewards, dones = pretend_gpu(all_rewards[0]), pretend_gpu(all_dones[0])
    tracker = run.tracker(5, gamma=0.5)

    def act():
        tracker.step(rewards * 0 + 9, dones & False)
        tracker.reset(dones | True)
        for step in range(3000):
            tracker.step(rewards.copy_(all_rewards[step]), dones.copy_(all_dones[step]))

    (actor := threading.Thread(target=act)).start()
    while actor.is_alive():
        deferred.flush()
        time.sleep(0.01)
    expected = plain_loop(all_rewards.numpy(), all_dones.numpy(), 0.5) + np.array([0, 0, 5, 0])
    np.testing.assert_allclose(recorded(run, "reward", "length", "step"), expected[:, :3])
    np.testing.assert_allclose(column(run, "value", "values"), expected[:, 3], atol=1e-9)


def test_deferred_calls_keep_the_values_that_they_were_given(pretend_gpu, run):
    import torch

    one, lengths = pretend_gpu(torch.ones(1)), np.array([3])
    run.log(loss=one, plain=2)
    run.episode(one, one)
    run.episodes(one, lengths)
    run.tracker(1, group="eval").step(one, one > 0, success=one)  # flushed as it is collected
    run.step(one)
    one += 1
    lengths += 1
    eventually(lambda: run.steps == 1)
    assert sorted(recorded(run, "reward", "length").tolist()) == [[1, 1], [1, 1], [1, 3]]
    assert run.summary().values == {"loss": 1, "plain": 2, "eval/success": 1}


def test_a_flag_is_raised_by_a_source_that_another_stream_has_yet_to_fill(
    pretend_gpu, run, monkeypatch
):
    import torch

    monkeypatch.setattr(deferred._copies(), "_one", lambda device: torch.zeros(1, dtype=int))
    run.log(loss=pretend_gpu(torch.ones(1)))
    eventually(lambda: run.summary().values == {"loss": 1})


@pytest.mark.parametrize("during", ["a capture", "a collection"])
def test_a_tracker_that_is_freed_at_a_bad_time_waits_for_nothing(
    pretend_gpu, run, monkeypatch, during
):
    import torch

    one, trackers, waits = pretend_gpu(torch.ones(1)), [run.tracker(1)], []
    trackers[0].step(one, one > 0)
    flushers = len(deferred.flushers())
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "synchronize", waits.append)
        if during == "a capture":
            patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
            trackers.clear()
        else:
            with deferred._copies().collecting:
                trackers.clear()
    assert not waits
    assert recorded(run, "reward").tolist() == [[1]]
    assert len(deferred.flushers()) < flushers


def test_buffered_steps_keep_their_times_and_come_before_a_restore(pretend_gpu, run):
    import torch

    tracker = Tracker(run, 1, "train", None, resets_take_a_step=True)
    one, checkpoints = pretend_gpu(torch.ones(1)), run.checkpoints({})
    checkpoints.save()
    for done in (0, 1, 0, 0, 1):
        time.sleep(0.02)
        tracker.step(one, one == done)
    checkpoints.restore()
    assert (recorded(run, "duration") >= 0.02).ravel().tolist() == [True, True]
    assert (column(run, "step"), run.steps) == ([2, 4], 0)


@pytest.fixture
def no_sync():
    import torch

    torch.ones(1, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    yield torch
    torch.cuda.set_sync_debug_mode("default")


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["float32", "float16"])
def test_4096_environments_on_a_gpu(run, no_sync, kind):
    torch = no_sync
    all_rewards = torch.randn(300, 4096, device="cuda", dtype=getattr(torch, kind))
    all_dones = torch.rand(300, 4096, device="cuda") < 0.02
    rewards, dones = all_rewards[0].clone(), all_dones[0].clone()
    tracker = run.tracker(4096)
    for step in range(300):
        with torch.inference_mode(step < 100):
            tracker.step(rewards.copy_(all_rewards[step]), dones.copy_(all_dones[step]))
        if step == 0:
            held = torch.cuda.memory_allocated()
    assert torch.cuda.memory_allocated() <= held + 512
    assert run.steps == 300 * 4096
    torch.cuda.set_sync_debug_mode("default")
    expected = plain_loop(all_rewards.cpu().numpy(), all_dones.cpu().numpy())
    np.testing.assert_allclose(
        recorded(run, "reward", "length", "step"), expected[:, :3], atol=1e-9
    )


@pytest.mark.gpu
def test_a_partial_reset_on_a_gpu(run, no_sync):
    torch = no_sync
    ones, tracker = torch.ones(2, device="cuda"), run.tracker(2)
    tracker.step(ones, ones < 0)
    tracker.reset(torch.arange(2, device="cuda") == 0)
    tracker.step(ones, ones > 0)
    torch.cuda.set_sync_debug_mode("default")
    assert recorded(run, "reward", "length").tolist() == [[1, 1], [2, 2]]


@pytest.mark.gpu
def test_no_call_waits_for_a_busy_gpu(run, no_sync):
    torch = no_sync
    one, tracker = torch.ones(1, device="cuda"), run.tracker(1, group="eval")

    def record():
        run.log(loss=one, plain=2)
        run.episode(one, one, group="single")
        run.episodes(one, [3], group="many")
        tracker.step(one, one > 0, success=one)
        run.step(one)

    record()  # the first call allocates pinned memory
    torch.cuda._sleep(4 * 10**9)
    (busy := torch.cuda.Event()).record()
    record()
    assert not busy.query()
    one += 1  # only now: CUDA waits for the device the first time that it loads a kernel
    torch.cuda.set_sync_debug_mode("default")
    assert recorded(run, "reward").tolist() == [[1]] * 6
    assert sorted(column(run, "value", "values")) == [1, 1, 1, 1, 2, 2]
    assert run.steps == 2


@pytest.mark.gpu
def test_graph_capture_is_left_alone(run):
    import torch

    rewards, dones = torch.ones(8, device="cuda"), torch.ones(8, dtype=torch.bool, device="cuda")
    tracker, graph = run.tracker(8), torch.cuda.CUDAGraph()
    for _ in range(65):
        tracker.step(rewards, dones)
    run.log(loss=rewards[0])
    with torch.cuda.graph(graph):
        rewards += 1
        tracker.step(rewards, dones)
        run.log(loss=rewards[0])
        time.sleep(9)  # long enough for every probe to run
    graph.replay()
    tracker.step(rewards, dones)
    assert recorded(run, "reward").ravel().tolist() == [1] * 8 * 65 + [2] * 8
