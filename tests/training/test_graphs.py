"""Captured graphs against the eager steps: on a GPU the real ones, and on a CPU a stand-in."""

import contextlib
import dataclasses
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import driftwork
from driftwork.core.random import stream
from driftwork.runs.jobs import Training
from driftwork.training import graphs
from driftwork.training.checkpoints import load_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
SAMPLER = "target=mixture model.time_steps=3 model.paths=8 model.width=4 eval_draws=100"
AGENT = (
    "model.warmup=8 model.width=8 model.lr_decay=20 steps=120 eval_draws=2 model.eval_episodes=1"
)
CAPTURED = [
    *(f"model={name} {SAMPLER} steps=7" for name in ("pis", "dis", "cmcd", "adjoint_sampling")),
    "model=pis target=eight_schools model.whiten=false model.time_steps=3 steps=7 eval_draws=100",
    f"model=off_policy {SAMPLER} steps=28",
    "model=pisc system=linear_quadratic system.dim=2 system.time_steps=3 steps=7 eval_draws=100",
    f"env=pendulum {AGENT}",
    f"env=gym env.id=CartPole-v1 {AGENT}",
    f"model=soft_q env=gym env.id=CartPole-v1 {AGENT}",
    f"model=soft_q model.temperature=0 env=gym env.id=CartPole-v1 {AGENT}",
]


class Recording(TorchDispatchMode):
    """As a CUDA graph: the same kernels on the same tensors, with Python's numbers baked in."""

    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.overloadpacket.__name__ in ("_local_scalar_dense", "lift_fresh", "nonzero"):
            raise RuntimeError("operation not permitted when stream is capturing")
        self.calls.append((op, (args, kwargs or {}), result := op(*args, **(kwargs or {}))))
        return result

    @torch.no_grad()
    def replay(self, results):
        self.replays += 1
        # Unlike a capture, the recording has done the work once.
        if self.replays == 1:
            return
        fresh = {}

        def now(tensor):
            return fresh.get((tensor.data_ptr(), tensor.shape, tensor.stride()), tensor)

        for op, given, result in self.calls:
            args, kwargs = tree_map_only(torch.Tensor, now, given)
            for old, new in zip(tree_leaves(result), tree_leaves(op(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor):
                    fresh[old.data_ptr(), old.shape, old.stride()] = new
        tree_map_only(torch.Tensor, lambda each: each.copy_(now(each)), results)


@pytest.fixture
def captures(device, monkeypatch):
    """Turns graphs on when it is called, and then lists those that are captured."""
    found, real, job = [], graphs.capture, Training.job

    def capture(work, generator):
        found.append(work)
        if device.type == "cuda":
            return real(work, generator)
        with Recording() as recording:
            results = work()
        return results, lambda: recording.replay(results)

    def turn_on():
        monkeypatch.setattr(graphs, "capture", capture)
        monkeypatch.setattr(Training, "job", lambda *a: dataclasses.replace(job(*a), graphs=True))
        if device.type == "cpu":
            monkeypatch.setattr(graphs, "aside", contextlib.nullcontext)
        return found

    return turn_on


@pytest.mark.parametrize("settings", CAPTURED)
def test_graphs_train_to_the_same_weights_as_eager_steps(settings, train, captures):
    eager = train(*settings.split())
    made = captures()
    captured = train(*settings.split())
    assert 1 <= len(made) <= 4
    saved = [load_checkpoint(run.folder.checkpoint) for run in (eager, captured)]
    weights = [dict(run.model.named_parameters()) for run in (eager, captured)]
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-4)
    groups = [each["optimizer_states"][0]["param_groups"] for each in saved]
    assert groups[0] == groups[1]
    assert captured.summary.get("target_evaluations") == eager.summary.get("target_evaluations")


def test_a_graph_takes_new_inputs_and_noise_but_runs_no_more_python(captures, device):
    calls, launcher = [], graphs.Graphs()
    captures()

    def work(generator, x, scale):
        calls.append(1)
        return scale * x + torch.randn(4, generator=generator, device=device)

    results = []
    for step in range(7):
        ours, theirs = (stream(step, device=device) for _ in range(2))
        x = torch.full((4,), float(step), device=device)
        results += [(launcher.run(work, ours, x, step / 2), work(theirs, x, step / 2))]
        assert ours.get_state().equal(theirs.get_state())
    torch.testing.assert_close(*zip(*results, strict=True))
    assert len(calls) == 7 + 4


def test_work_that_reads_from_the_device_is_named(captures, device):
    launcher, x = graphs.Graphs(), torch.ones(1, device=device)
    captures()
    with pytest.raises(driftwork.RunError, match=r"hardware\.graphs"):
        for _ in range(4):
            launcher.run(lambda _, x: x * float(x), stream(0, device=device), x)


def test_graphs_are_refused_on_a_cpu(cli):
    status, printed = cli("train", "model=pis", "hardware=cpu", "hardware.graphs=true", "out=no")
    assert (status, "one GPU" in printed, Path("no").exists()) == (2, True, False)
