import functools

import numpy as np
import pytest
from helpers import column, rows

gym = pytest.importorskip("gymnasium")
Mode = gym.vector.AutoresetMode


class ThreeSteps(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, truncates=False, pay=1):
        self.truncates, self.pay = truncates, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return 0, {}

    def step(self, action):
        self.age += 1
        over = self.age == 3
        info = {"is_success": not self.truncates} if over else {}
        return 0, self.pay, over and not self.truncates, over and self.truncates, info


def episodes(run):
    run.close()
    return list(zip(column(run, "reward"), column(run, "length"), strict=True))


def drive(envs, calls):
    envs.reset(seed=0)
    for _ in range(calls):
        *_, terminated, truncated, _ = envs.step(np.zeros(envs.num_envs, int))
        if envs.metadata["autoreset_mode"] is Mode.DISABLED and (terminated | truncated).any():
            envs.reset(options={"reset_mask": terminated | truncated})
    envs.close()


@pytest.mark.parametrize("where", ["outside", "inside", "in workers"])
@pytest.mark.parametrize("mode", Mode)
def test_every_autoreset_mode(run, mode, where):
    def make(truncates):
        return ThreeSteps(truncates) if where == "outside" else run.watch(ThreeSteps(truncates))

    vector = gym.vector.AsyncVectorEnv if where == "in workers" else gym.vector.SyncVectorEnv
    envs = vector([functools.partial(make, t) for t in (False, True)], autoreset_mode=mode)
    drive(run.watch(envs) if where == "outside" else envs, 12)
    each = 3 if mode is Mode.NEXT_STEP else 4
    assert episodes(run) == [(3, 3)] * 2 * each
    assert run.steps == 6 * each
    assert sorted(column(run, "value", "values")) == [0] * each + [1] * each
    assert {row["name"] for row in rows(run, "values")} == {"train/success"}


@pytest.mark.parametrize("mode", Mode)
def test_a_partial_reset_drops_only_its_own_fragment(run, mode):
    envs = run.watch(gym.vector.SyncVectorEnv([ThreeSteps] * 2, autoreset_mode=mode))
    envs.reset()
    envs.step([0, 0])
    envs.reset(options={"reset_mask": np.array([True, False])})
    envs.step([0, 0])
    envs.step([0, 0])
    envs.reset(options={"reset_mask": np.array([False, True])})  # right after its episode ended
    envs.step([0, 0])
    assert run.steps == 8
    assert episodes(run) == [(3, 3)] * 2


def test_a_single_environment(run):
    inner = run.watch(ThreeSteps(pay=np.float32(10)), gamma=0.5)
    env = gym.wrappers.ClipReward(inner, -1, 1)
    env.reset()
    assert env.step(0)[1] == 1
    env.reset()  # the fragment is no episode
    for _ in range(3):
        last = inner.step(0)
    assert last == (0, 10, True, False, {"is_success": True})
    assert type(last[1]) is np.float32
    assert episodes(run) == [(30, 3)]
    values = {row["name"]: float(row["value"]) for row in rows(run, "values")}
    assert values == {"train/discounted_return": 17.5, "train/success": 1}
    assert (run.steps, column(run, "duration")[0] > 0) == (4, True)


def test_around_an_autoreset_wrapper_and_as_evaluation(run):
    for group in ("train", "eval"):
        env = run.watch(gym.wrappers.Autoreset(ThreeSteps()), group=group)
        env.reset()
        for _ in range(8):
            env.step(0)
    assert run.steps == 6
    assert episodes(run) == [(3, 3)] * 4


@pytest.mark.filterwarnings("ignore")
def test_it_passes_check_env(run):
    from gymnasium.utils.env_checker import check_env

    check_env(run.watch(gym.make("CartPole-v1")), skip_render_check=True)
    assert run.steps > 0
    with pytest.raises(TypeError, match="env must be"):
        run.watch("CartPole-v1")


@pytest.mark.parametrize(
    ("name", "how"), [("CartPole-v1", "vector_entry_point"), ("Pendulum-v1", "sync")]
)
def test_the_same_episodes_as_gymnasium_s_statistics(run, name, how):
    envs = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec(name, 6, how), 10**6)
    watched = run.watch(envs)
    watched.reset(seed=0)
    watched.action_space.seed(0)
    for _ in range(700):
        watched.step(watched.action_space.sample())
    expected = list(zip(envs.return_queue, envs.length_queue, strict=True))
    assert len(expected) >= 18
    np.testing.assert_allclose(episodes(run), expected)
