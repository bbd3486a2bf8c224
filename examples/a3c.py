"""A3C on two CartPoles: actor processes push their gradients into one shared model.

pip install ".[gym,torch]"
python examples/a3c.py
"""

import argparse
import time

import gymnasium as gym
import torch
import torch.multiprocessing as multiprocessing
from torch import nn
from torch.distributions import Categorical

from rl_exporter import start_exporter

POLE_LENGTHS = {"short pole": 0.5, "long pole": 0.8}
HORIZON, DISCOUNT = 32, 0.98


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 2))
        self.critic = nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 1))


def shared_optimizer(model):
    """Adam with its moments already made, so that the actors share them too."""
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer.step()  # with no gradient, this moves nothing
    return optimizer


def act(index, run, shared, optimizer, lock, args):
    torch.set_num_threads(1)
    torch.manual_seed(index + run.steps)
    group, length = list(POLE_LENGTHS.items())[index % len(POLE_LENGTHS)]
    env = run.watch(gym.make("CartPole-v1"), group=group)
    env.unwrapped.length = length
    local = Model().to(args.device)
    observation, _ = env.reset(seed=index + run.steps)
    while run.steps < args.steps:
        local.load_state_dict(shared.state_dict())
        with run.phase("act"), torch.no_grad():  # rl_phase_active counts the actors in each
            seen, actions, done = [], [], False
            while len(seen) < HORIZON and not done:
                seen.append(torch.tensor(observation, device=args.device))
                actions.append(Categorical(logits=local.actor(seen[-1])).sample())
                observation, _, terminated, truncated, _ = env.step(actions[-1].item())
                done = terminated or truncated
            last = local.critic(torch.tensor(observation, device=args.device)) * (not terminated)
            if done:
                observation, _ = env.reset()
        with run.phase("learn"):
            # CartPole pays 1 a step. Scaled by 1 - DISCOUNT, returns stay below 1.
            weights = DISCOUNT ** torch.arange(len(seen), 0, -1, device=args.device)
            seen = torch.stack(seen)
            advantages = 1 - weights + weights * last - local.critic(seen).squeeze(-1)
            policy = Categorical(logits=local.actor(seen))
            gain = policy.log_prob(torch.stack(actions)) * advantages.detach()
            loss = (advantages.square() - gain - 0.001 * policy.entropy()).sum() / HORIZON
            gradients = torch.autograd.grad(loss, list(local.parameters()))
            with lock:
                for parameter, gradient in zip(shared.parameters(), gradients, strict=True):
                    parameter.grad = gradient.cpu()
                optimizer.step()
            run.update()
            run.log(loss=loss)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=150_000)
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--checkpoint-episodes", type=int, default=100)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()

    run = start_exporter("a3c", config=args, total_steps=args.steps, window=20, resume=True)
    print(run.url, run.directory, flush=True)
    torch.manual_seed(0)
    model = Model().share_memory()
    optimizer = shared_optimizer(model)
    checkpoints = run.checkpoints(
        {"model": model, "optimizer": optimizer}, every_episodes=args.checkpoint_episodes
    )
    checkpoints.restore()

    # torch.multiprocessing moves every tensor that it sends to shared memory.
    context = multiprocessing.get_context("spawn")
    lock = context.Lock()
    job = (run, model, optimizer, lock, args)
    actors = [context.Process(target=act, args=(i, *job), daemon=True) for i in range(args.actors)]
    for actor in actors:
        actor.start()
    while any(actor.is_alive() for actor in actors):
        if lock.acquire(timeout=1):  # so that no update is half done in the checkpoint
            checkpoints.save_if_due()
            lock.release()
        time.sleep(0.1)
    if any(actor.exitcode for actor in actors):
        raise RuntimeError("an actor died")
    checkpoints.save()
    print(run.summary())


if __name__ == "__main__":
    main()
