import numpy as np
import pytest

reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")


def read(run):
    run.close()
    everything = {reader.SCALARS: 0, reader.HISTOGRAMS: 0}
    return reader.EventAccumulator(str(run.directory / "tensorboard"), everything).Reload()


def points(events, tag):
    return [(event.step, event.value) for event in events.Scalars(tag)]


def test_tensorboard_reads_it_back(start):
    run = start(tensorboard=True, config={"note": "<b>*a*"})
    for reward in (-200, 30, -100):
        run.step(10)
        run.episode(reward, 10)
        run.log({"train/loss": reward / 2})
    run.episodes([1, 2], group="eval")
    events = read(run)
    assert points(events, "reward/train") == [(10, -200), (20, 30), (30, -100)]
    assert points(events, "reward/eval") == [(30, 1.5)]
    assert points(events, "values/train/loss") == [(10, -100), (20, 15), (30, -50)]
    assert points(events, "best_reward/train")[-1] == (30, 30)
    assert points(events, "system/memory_used_bytes")[-1][1] > 0
    histograms = [event.histogram_value for event in events.Histograms("reward_distribution/train")]
    assert (sum(sum(h.bucket) for h in histograms), max(h.max for h in histograms)) == (3, 30)
    assert b'\n     "note": "<b>*a*"' in events.Tensors("config")[0].tensor_proto.string_val[0]


def test_a_flood_of_episodes_is_averaged(start):
    run = start(tensorboard=True)
    run.episodes(np.arange(100_000))
    steps, rewards = zip(*points(read(run), "reward/train"), strict=True)
    assert len(steps) < 1000
    assert steps[-1] == 99_999
    assert rewards == pytest.approx(steps, abs=100)


@pytest.fixture
def saved_at_step_1_of_3(start):
    pytest.importorskip("torch")
    run = start(tensorboard=True)
    checkpoints = run.checkpoints({})
    for reward in (1, 2, 3):
        run.step()
        run.episode(reward)
        if reward == 1:
            checkpoints.save()
    return run, checkpoints


def test_an_evaluation_of_a_checkpoint_drops_nothing(saved_at_step_1_of_3):
    run, checkpoints = saved_at_step_1_of_3
    checkpoints.restore("best")
    run.episode(9, group="eval")
    events = read(run)
    assert points(events, "reward/train") == [(1, 1), (2, 2), (3, 3)]
    assert points(events, "reward/eval") == [(1, 9)]


def test_a_restore_replaces_the_abandoned_pass(saved_at_step_1_of_3):
    run, checkpoints = saved_at_step_1_of_3
    checkpoints.restore()
    run.step()
    run.episode(9)
    assert points(read(run), "reward/train") == [(1, 1), (2, 9)]
