"""Stable-Baselines3's SAC on the tasks of benchmarks/agents.py. It prints a JSON line for each run.

Run it in an environment of its own, with stable-baselines3 and gymnasium[mujoco].
The clock stands still while a policy is scored.
"""

import argparse
import json
import time

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import SAC

# The settings of its zoo, the steps between scores, the most steps, and the return to stop at.
TASKS = {
    "Pendulum-v1": ({"learning_rate": 1e-3}, 250, 20_000, -200),
    "HalfCheetah-v5": ({"learning_starts": 10_000}, 70_000, 70_000, None),
}


def mean_return(model: SAC, task: str, episodes: int = 100) -> float:
    envs = gym.make_vec(task, episodes, vectorization_mode="sync")
    observations, _ = envs.reset(seed=10**6)
    totals, running = np.zeros(episodes), np.ones(episodes, bool)
    while running.any():
        actions, _ = model.predict(observations, deterministic=True)
        observations, rewards, terminated, truncated, _ = envs.step(actions)
        totals += rewards * running
        running &= ~(terminated | truncated)
    return float(totals.mean())


def race(task: str, seed: int) -> dict[str, float]:
    settings, stride, most, goal = TASKS[task]
    model, seconds = SAC("MlpPolicy", task, seed=seed, device="cpu", **settings), 0.0
    while True:
        started = time.perf_counter()
        model.learn(stride, reset_num_timesteps=False)
        seconds += time.perf_counter() - started
        score = mean_return(model, task)
        if model.num_timesteps >= most or (goal is not None and score >= goal):
            return {"steps": model.num_timesteps, "seconds": seconds, "return": score}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    for seed in arguments.seeds:
        print(
            json.dumps({"task": arguments.task, "seed": seed, **race(arguments.task, seed)}),
            flush=True,
        )
