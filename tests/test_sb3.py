from pathlib import Path

import numpy as np
import pytest
from helpers import column, rows

sb3 = pytest.importorskip("stable_baselines3")

import gymnasium as gym  # noqa: E402
import torch  # noqa: E402
from stable_baselines3.common.callbacks import EvalCallback  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402
from stable_baselines3.common.logger import configure  # noqa: E402
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize  # noqa: E402

from rl_exporter.integrations.sb3 import ExporterCallback, model_state  # noqa: E402

torch.set_num_threads(1)


def small():
    return {"policy_kwargs": {"net_arch": [8]}, "seed": 0}


def ppo(env):
    return sb3.PPO("MlpPolicy", env, n_steps=128, batch_size=64, n_epochs=2, **small())


def logged(run, name):
    return [float(row["value"]) for row in rows(run, "values") if row["name"] == name]


def monitored(env, attribute="get_episode_rewards"):
    return sorted(value for values in env.env_method(attribute) for value in values)


def test_ppo_under_a_normalizer_and_twice(run):
    env = VecNormalize(make_vec_env("Pendulum-v1", 2))
    model, callback = ppo(env), ExporterCallback(run)
    model.set_logger(configure("own", ["csv"]))
    model.learn(512, callback)
    assert run.total_steps == 512
    model.learn(768, callback)
    model.save("model")
    summary = run.summary()
    run.close()
    assert (summary.steps, summary.total_steps, summary.updates) == (1280, 1280, 5 * 2 * 4)
    assert summary.phase_seconds.keys() == {"collect", "learn"}
    assert sorted(column(run, "reward")) == pytest.approx(monitored(env), abs=1e-5)
    assert len(rows(run)) == 4
    assert logged(run, "train/n_updates") == [2, 4, 6, 8, 10]
    assert logged(run, "time/iterations") == [1, 2, 1, 2, 3]
    assert len(Path("own/progress.csv").read_text().splitlines()) == 6
    assert len(model.logger.output_formats) == 1


def test_raw_rewards_without_a_monitor(run):
    inner = [gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"), 1000, "other")]

    class Opaque(gym.Env):  # hides the statistics wrapper from the callback
        observation_space, action_space = inner[0].observation_space, inner[0].action_space
        reset, step = staticmethod(inner[0].reset), staticmethod(inner[0].step)

    ppo(VecNormalize(DummyVecEnv([Opaque]))).learn(512, ExporterCallback(run))
    run.close()
    assert column(run, "reward") == list(inner[0].return_queue) != []


def test_a_lost_life_is_no_episode(run):
    class Lives(gym.Wrapper):
        over = True

        def reset(self, **options):
            return self.env.reset(**options) if self.over else (self.last, {})

        def step(self, action):
            self.last, reward, terminated, truncated, info = self.env.step(action)
            self.over = terminated or truncated
            return self.last, np.sign(reward), self.over or action[0] > 1, False, info

    env = make_vec_env("Pendulum-v1", wrapper_class=Lives)
    ppo(env).learn(512, ExporterCallback(run))
    run.close()
    assert column(run, "length") == [200, 200]
    assert sorted(column(run, "reward")) == pytest.approx(monitored(env), abs=1e-5)


def test_watched_workers_are_not_counted_twice(run):
    env = make_vec_env(lambda: run.watch(gym.make("CartPole-v1")), 2, vec_env_cls=SubprocVecEnv)
    ppo(env).learn(256, ExporterCallback(run))
    expected = monitored(env, "get_episode_lengths")
    env.close()
    run.close()
    assert (run.steps, sorted(column(run, "length"))) == (256, expected)


def test_each_evaluator_has_a_group(run):
    short, long = (make_vec_env("Pendulum-v1", env_kwargs={"max_episode_steps": n}) for n in (5, 9))
    evaluators = [EvalCallback(env, eval_freq=128, n_eval_episodes=2) for env in (short, long)]
    ppo("Pendulum-v1").learn(128, [*evaluators, ExporterCallback(run)])
    lengths = {name: group.length_mean for name, group in run.summary().groups.items()}
    assert lengths == {"eval": 5, "eval/2": 9}


@pytest.mark.parametrize("name", ["SAC", "DQN"])
def test_off_policy_with_evaluations_and_a_resume(start, name):
    task = {"SAC": "Pendulum-v1", "DQN": "CartPole-v1"}[name]

    def build():
        env = VecNormalize(make_vec_env(task))
        options = {"learning_starts": 200, "train_freq": 4, "buffer_size": 1000}
        return getattr(sb3, name)("MlpPolicy", env, batch_size=8, **options, **small())

    run, model = start(), build()
    checkpoints = run.checkpoints(model_state(model), every_steps=200)
    evaluation = EvalCallback(
        VecNormalize(make_vec_env(task, 2)), eval_freq=200, n_eval_episodes=3, log_path="."
    )
    model.learn(400, [ExporterCallback(run, checkpoints), evaluation])
    checkpoints.save()
    run.close()
    assert (run.steps, run.summary().updates) == (400, 50)
    evaluated = [float(row["reward"]) for row in rows(run) if row["group"] == "eval"]
    assert evaluated == np.ravel(evaluation.evaluations_results).tolist()
    assert logged(run, "train/n_updates") == list(range(1, 51))
    assert len(list(run.directory.glob("checkpoints/*.pt"))) == 2

    run, resumed = start(resume=True), build()
    assert run.checkpoints(model_state(resumed)).restore()
    torch.testing.assert_close(resumed.policy.state_dict(), model.policy.state_dict())
    assert resumed.replay_buffer.pos == resumed.num_timesteps == 400
    np.testing.assert_array_equal(resumed.replay_buffer.rewards, model.replay_buffer.rewards)
    np.testing.assert_array_equal(resumed.env.obs_rms.mean, model.env.obs_rms.mean)
    resumed.learn(100, ExporterCallback(run), reset_num_timesteps=False)
    assert run.steps == run.total_steps == resumed.num_timesteps == 500
