import csv
import json
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import lightning
import numpy as np
import pytest
import torch
from environments import Aim, Clock, Match, task_of

import driftwork
from driftwork.core.environment import episode_seed
from driftwork.methods.agents.sac import SAC
from driftwork.training.agent_module import AgentModule
from driftwork.training.checkpoints import load_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
TINY = ["model.width=16", "model.batch_size=16", "model.warmup=20", "eval_draws=4"]
ROBOT = """
import gymnasium as gym, numpy as np

class Robot(gym.Env):
    observation_space, action_space = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Box(0, 5, (1,))

    def __init__(self, gain=1.0, name="a", breaks=None):
        self.gain, self.breaks, self.calls = gain + len(name), breaks, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.normal(size=2)
        return self.x, {}

    def step(self, action):
        self.calls += 1
        self.x = 0.5 * self.x + [action[0], np.nan if self.calls == self.breaks else 0]
        return self.x, -self.gain * self.x[0] ** 2, False, False, {}
"""
OWN = ["env=python", "env.factory=robot.py:Robot", "env.time_limit=7", *TINY]


@pytest.fixture
def robot():
    Path("robot.py").write_text(ROBOT)


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("driftwork.runs.results.write_pictures", lambda *_: [])


def same(a, b):
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, list):
        return len(a) == len(b) and all(map(same, a, b))
    return torch.equal(a, b) if torch.is_tensor(a) else a == b


@pytest.mark.parametrize(
    "settings",
    [
        ["env=linear_quadratic", "model.buffer=90", *TINY],
        ["env=warehouse", "model=soft_q", "model.envs=3", *TINY],
        ["env=warehouse", "model=soft_q_learning", "eval_draws=4"],
    ],
    ids=["sac", "soft_q", "table"],
)
def test_a_run_that_is_stopped_in_mid_episode_goes_on_exactly(settings, train, no_plots):
    settings = [*settings, "log_every=1", "model.eval_every=50", "model.eval_episodes=2"]
    whole = train(*settings, steps=250)
    parted = driftwork.resume(train(*settings, steps=131).path, 250, quiet=True)
    first, second = (load_checkpoint(run.folder.checkpoint) for run in (whole, parted))
    assert first["global_step"] == second["global_step"] == 250
    assert same(first["state_dict"], second["state_dict"])
    assert same(first["optimizer_states"], second["optimizer_states"])
    assert whole.folder.metrics.read_text() == parted.folder.metrics.read_text()
    assert whole.summary["return_mean"] == parted.summary["return_mean"]
    rows = [*csv.DictReader(whole.folder.metrics.read_text().splitlines())]
    assert [row["step"] for row in rows if row["return"]] == ["50", "100", "150", "200", "250"]


def test_scoring_does_not_change_training(train, no_plots):
    runs = [train("env=linear_quadratic", *TINY, steps=80, eval_every=gap) for gap in (7, 1000)]
    assert same(*(run.model.actor.state_dict() for run in runs))


def test_an_unseeded_environment_resumes_with_new_episodes(train, no_plots):
    class Unseeded(Clock):
        def reset(self, seed):
            super().reset()
            self.offset = np.random.default_rng().random()
            return [self.offset], {}

        def step(self, action):
            return [self.offset], *super().step(action)[1:]

    run = driftwork.resume(train(*TINY, env=Unseeded, steps=30).path, 60, env=Unseeded, quiet=True)
    assert any("does not follow reset" in each for each in run.summary["warnings"])
    batch = run.model.replay.draw(500, 5, 0.9, torch.Generator().manual_seed(0))
    assert torch.equal(batch.observation, batch.successor)


def test_a_users_file_from_training_to_deployment(robot, cli):
    keywords = ["env.kwargs.gain=2.5", "env.kwargs.name='007'"]
    status, printed = cli("train", *OWN, *keywords, "steps=60", "model.eval_every=20", "out=run")
    assert (status, "driftwork export run=run out=policy.pt2" in printed) == (0, True)
    run = driftwork.load("run")
    assert run.config["env"]["kwargs"] == {"gain": 2.5, "name": "007"}
    assert {"return_mean", "return_std"} <= set(run.summary)
    assert Path("run/plots/learning.png").exists()
    best = load_checkpoint(Path("run/checkpoints/best.ckpt"))
    assert same(best["state_dict"], run.model.best.state_dict())

    status, printed = cli("train", *OWN, "steps=60", "model.eval_every=20", "out=run")
    assert (status, "env.kwargs was" in printed) == (2, True)
    assert "add trust=true" in cli("eval", "run=run")[1]
    assert "nothing to sample" in cli("sample", "run=run", "n=1", "out=x.csv")[1]
    Path("robot.py").write_text(ROBOT.replace("0.5 *", "0.6 *"))
    status, printed = cli("resume", "run=run", "steps=90", "trust=true")
    assert (status, "robot.py has changed" in printed) == (2, True)

    # Acting and exporting need neither trust nor the file.
    Path("robot.py").unlink()
    x = np.array([[0.3, -1], [50, 2], [-4, 0]])
    actions = driftwork.load("run").act(x)
    assert (actions.shape, actions.dtype) == ((3, 1), np.float32)
    assert run.act(x[1]) == pytest.approx(actions[1])
    assert torch.is_tensor(run.act(torch.tensor(x)))
    for name in ("policy.pt", "policy.pt2"):
        assert cli("export", "run=run", f"out={name}")[0] == 0
    script = f"""
import json, sys, torch
sys.modules["driftwork"] = sys.modules["gymnasium"] = None
x, traced = torch.tensor({x.tolist()}), torch.jit.load("policy.pt")
one = torch.stack([traced(row) for row in x])
exported = torch.export.load("policy.pt2").module()
print(json.dumps([each.tolist() for each in (traced(x), one, exported(x))]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert np.allclose(json.loads(done.stdout), actions, atol=1e-6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_named_observations_and_choices_are_exported_too(train, no_plots):
    run = train(*TINY, env=Match, steps=400, lr=0.01)
    colour, sensor = torch.tensor([-1, 0, 1, 1]), torch.tensor([[[1000.01, 7]]] * 3 + [[[1000, 7]]])
    actions = run.act({"colour": colour, "arm": {"sensor": sensor}})
    assert len(set(actions)) > 1
    for policy in (
        torch.jit.load(run.export("a.pt")),
        torch.export.load(run.export("a.pt2")).module(),
    ):
        assert policy({"arm.sensor": sensor, "colour": colour}).tolist() == actions.tolist()
    with pytest.raises(RuntimeError, match="size"):
        torch.jit.load("a.pt")({"arm.sensor": sensor.mT, "colour": colour})
    with pytest.raises(driftwork.InputError, match="colour is 2, which is out of range"):
        run.act({"colour": 2, "arm": {"sensor": sensor[0]}})


def test_the_reported_return_is_that_of_act_and_of_the_best_policy_if_the_last_is_worse(train):
    run = train(*TINY, env=Aim, steps=300, eval_every=100)
    run.model.policy.network.scale_output(-1)
    summary = run.evaluate()
    assert (summary["checkpoint"], summary["return_std"]) == ("best", 0)
    for checkpoint, key in ((None, "return_mean"), ("last", "last_return")):
        assert Aim().step(run.act([0.0], checkpoint))[1] == pytest.approx(summary[key], rel=1e-4)


def test_an_untrained_agent_is_not_vouched_for(train, no_plots):
    summary = train(env=Clock, steps=50, eval_draws=2).summary
    assert not summary["reliable"]
    assert "nothing has been trained" in summary["warnings"][0]
    assert "not clearly above that of random" in summary["warnings"][1]


@pytest.mark.parametrize(("gap", "steps"), [(500, 149), (40, 40)], ids=["training", "scoring"])
def test_a_late_nan_stops_the_run_and_loses_nothing(gap, steps, robot, cli, no_plots):
    settings = [
        *OWN,
        "model.envs=1",
        f"model.eval_every={gap}",
        "model.eval_episodes=300",
        "steps=160",
    ]
    status, printed = cli("train", *settings, "env.kwargs.breaks=150", "out=run")
    assert (status, "observation[1] is NaN" in printed) == (2, True)
    summary = driftwork.load("run").summary
    assert (summary["status"], summary["steps"]) == ("failed", steps)
    Path("robot.py").write_text(ROBOT.replace("np.nan", "0"))
    assert cli("resume", "run=run", "trust=true")[0] == cli("train", *settings, "out=whole")[0] == 0
    assert same(*(driftwork.load(run).model.state_dict() for run in ("run", "whole")))


def test_a_signal_stops_the_final_evaluation(train):
    class Signalling(Clock):
        def reset(self, seed):
            if seed == episode_seed("test", 0, 1):
                signal.raise_signal(signal.SIGTERM)
            return super().reset()

    with pytest.raises(SystemExit, match="143"):
        train(*TINY, env=Signalling, steps=30, out="run")
    assert [driftwork.load("run").summary[key] for key in ("status", "steps")] == [
        "interrupted",
        30,
    ]


@pytest.mark.parametrize("env", ["linear_quadratic", "warehouse"])
def test_a_diverging_agent_fails(env, cli):
    status, printed = cli("train", f"env={env}", *TINY, "model.lr=1e7", "steps=200")
    assert (status, "diverged" in printed) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["env=Pendulum-v1"], "env=gym env.id=ID"),
        (["env.id=Pendulum-v1"], "options of env=gym"),
        (["env=gym", "env.id=Pendulm-v1"], "Did you mean 'Pendulum-v1'"),
        (["env=gym", "env.id=Pendulum-v1", "env.g=3"], "env.kwargs.NAME"),
        (["env=gym", "env.id=Pendulum-v1", "env.kwargs.mass=3"], "keyword argument 'mass'"),
        (["env=pendulum", "model=soft_q"], "needs discrete actions"),
        (["env=pendulum", "model=q_learning"], "needs discrete observations"),
        (["env=gym", "env.id=Blackjack-v1", "model=soft_value_iteration"], "environment's rules"),
        (["env=pendulum", "model.buffer=1e13"], "GB of memory"),
        (["env=pendulum", "model.entropy=1"], "between -8 and 0.68"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(arguments, cause, cli):
    status, printed = cli("train", *arguments, "out=run")
    assert (status, cause in printed, Path("run").exists()) == (2, True, False), printed


def test_a_stored_id_imports_no_module_without_trust(train, cli, no_plots, monkeypatch):
    run = train(*TINY, env="CartPole-v1", steps=4)
    config = run.folder.path / "config.yaml"
    config.write_text(config.read_text().replace("CartPole-v1", "robot_parts:CartPole-v1"))
    Path("robot_parts.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(".")
    assert "add trust=true" in cli("eval", f"run={run.path}")[1]
    assert driftwork.load(run.path).act(np.zeros(4)) in (0, 1)
    sound = run.folder.fingerprint()
    run.folder.write_fingerprint({})
    assert "fingerprint.json is damaged" in cli("export", f"run={run.path}", "out=a.pt")[1]
    run.folder.write_fingerprint(sound)
    assert not Path("imported").exists()
    assert (cli("eval", f"run={run.path}", "trust=true")[0], Path("imported").exists()) == (0, True)


def test_a_plan_for_a_registered_environment(train, no_plots):
    run = train(model="soft_value_iteration", env="FrozenLake-v1", kwargs={"is_slippery": False})
    assert (run.summary["reliable"], run.summary["return_mean"]) == (True, 1)
    env, policy = gym.make("FrozenLake-v1", is_slippery=False), driftwork.load(run.path)
    state, _ = env.reset()
    for _ in range(6):
        state, reward, *_ = env.step(policy.act(state))
    assert reward == 1


@pytest.mark.filterwarnings("ignore")
def test_the_module_works_in_a_users_own_trainer():
    agent = SAC(task_of(Aim).environment(), warmup=20, width=16)
    trainer = lightning.Trainer(max_steps=123, accelerator="cpu", enable_progress_bar=False)
    trainer.fit(AgentModule(agent))
    assert (trainer.global_step, agent.steps, agent.updated) == (123, 123, 50)
