"""PPO on CartPole. Kill it at any moment and run the same command again: it carries on.

pip install ".[gym,torch]"
python examples/ppo.py
"""

import argparse

import gymnasium as gym
import torch
from torch import nn
from torch.distributions import Categorical

from rl_exporter import start_exporter

ENVS, HORIZON, EPOCHS, BATCH = 8, 128, 8, 256
DISCOUNT, TRACE, CLIP = 0.99, 0.95, 0.2

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=100_000)
parser.add_argument("--seed", type=int, default=1)
args = parser.parse_args()

run = start_exporter(
    "ppo-cartpole", labels={"seed": args.seed}, config=args, total_steps=args.steps, resume=True
)
print(run.url, run.directory, flush=True)
same_step = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
envs = run.watch(gym.make_vec("CartPole-v1", ENVS, "sync", vector_kwargs=same_step))


def network(outputs):
    return nn.Sequential(
        nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


torch.manual_seed(args.seed)
actor, critic = network(2), network(1)
parameters = [*actor.parameters(), *critic.parameters()]
optimizer = torch.optim.Adam(parameters, lr=1e-3)
checkpoints = run.checkpoints(
    {"actor": actor, "critic": critic, "optimizer": optimizer}, every_steps=10_000
)
checkpoints.restore()


@torch.no_grad()
def collect(observation):
    """A rollout with its advantages, and the observation to go on from."""
    rollout = []
    for _ in range(HORIZON):
        policy = Categorical(logits=actor(observation))
        action = policy.sample()
        following, reward, terminated, truncated, info = envs.step(action.numpy())
        reward = torch.tensor(reward, dtype=torch.float32) / 20  # values that are easy to fit
        for index in truncated.nonzero()[0]:  # a time limit is not a failure
            reward[index] += DISCOUNT * critic(torch.tensor(info["final_obs"][index]))[0]
        goes_on = torch.tensor(~(terminated | truncated))
        rollout.append((observation, action, policy.log_prob(action), reward, goes_on))
        observation = torch.tensor(following)
    observations, actions, log_probs, rewards, goes_on = map(
        torch.stack, zip(*rollout, strict=True)
    )
    values = critic(torch.cat([observations, observation[None]])).squeeze(-1)
    errors = rewards + DISCOUNT * goes_on * values[1:] - values[:-1]
    advantages = errors.clone()
    for t in reversed(range(HORIZON - 1)):
        advantages[t] += DISCOUNT * TRACE * goes_on[t] * advantages[t + 1]
    batch = (observations, actions, log_probs, advantages, advantages + values[:-1])
    return [tensor.flatten(0, 1) for tensor in batch], observation


def learn(observations, actions, log_probs, advantages, returns):
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(actions)).split(BATCH):
            policy = Categorical(logits=actor(observations[rows]))
            ratio = (policy.log_prob(actions[rows]) - log_probs[rows]).exp()
            gains = torch.stack([ratio, ratio.clamp(1 - CLIP, 1 + CLIP)]) * advantages[rows]
            policy_loss = -gains.amin(0).mean()
            value_loss = (critic(observations[rows]).squeeze(-1) - returns[rows]).square().mean()
            optimizer.zero_grad()
            (policy_loss + 0.5 * value_loss).backward()
            optimizer.step()
            run.update()
    run.log(policy_loss=policy_loss, value_loss=value_loss, entropy=policy.entropy().mean())


# The environments are not in the checkpoint, so a resumed run starts new episodes.
observation = torch.tensor(envs.reset(seed=args.seed + run.steps)[0])
while run.steps < args.steps:
    optimizer.param_groups[0]["lr"] = 1e-3 * (1 - run.steps / args.steps)
    with run.phase("collect"):
        batch, observation = collect(observation)
    with run.phase("learn"):
        learn(*batch)
    checkpoints.save_if_due()
checkpoints.save()
print(run.summary())
