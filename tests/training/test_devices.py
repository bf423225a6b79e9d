"""What a GPU needs of a training step, checked on whichever device there is; and precision."""

import contextlib
import traceback
from pathlib import Path

import lightning
import pytest
import torch
from cases import ROOT, SKEWED_LOG_Z, TINY_PIS, close_to, skewed, skewed_target
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import driftwork
from driftwork.config.compose import compose
from driftwork.config.overrides import parse
from driftwork.core.random import stream
from driftwork.methods.sampling.pis import PIS
from driftwork.nn.precision import mixed, networks
from driftwork.runs.parts import Parts
from driftwork.training.module import LearnerModule

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
aten = torch.ops.aten
PENGUINS = f"data=file data.path={ROOT / 'data/penguins.csv'} data.condition=species"
FAMILY = ["dds", "dis", "cmcd", "off_policy", "trust_region", "adjoint_sampling"]
OBJECTIVES = ["log_variance", "kl", "cross_entropy", "adjoint"]
LEARNERS = [
    "model=distill target=mixture model.width=8 model.trial_steps=2",
    "model=distill target=dw4 target.count=2 model.time_steps=2",
    "model=pis target=mixture model.score=true model.time_steps=8",
    "model=pis model.loss=kl model.whiten=false model.score=true model.time_steps=4",
    *(f"model={name} target=gaussian model.time_steps=4" for name in FAMILY),
    *(
        f"model=pisc system=linear_quadratic system.time_steps=4 model.loss={each}"
        for each in OBJECTIVES
    ),
    "model=rare_event system=brownian system.time_steps=5",
    "model=bridge_matching source.rows=50 data.rows=50",
    "model=fab target=gaussian model.levels=1 model.transforms=1",
    "model=normalizing_flow target=mixture",
    f"model=flow_matching {PENGUINS} model.components=1",
    f"model=normalizing_flow {PENGUINS} model.components=1",
    "model=diffusion data=moons data.rows=300 model.components=2",
    "model=flow_matching data=digits model.network=unet model.width=8 model.components=1",
    "model=masked_diffusion data=markov data.rows=300",
]


class Waits(TorchFunctionMode):
    """Notes each call that, on a GPU, would read from it, or send it numbers from the host."""

    reads = ("item", "tolist", "numpy", "cpu", "__bool__", "__float__", "__int__", "__index__")
    sends = ("tensor", "as_tensor", "new_tensor", "from_numpy")
    makers = ("arange", "linspace", "zeros", "ones", "full", "empty", "eye", "rand", "randn")

    def __init__(self):
        super().__init__()
        self.found = set()

    def note(self, name):
        frames = [each for each in traceback.extract_stack() if "/driftwork/" in each.filename]
        self.found.add(f"{name} at {Path(frames[-1].filename).name}:{frames[-1].lineno}")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        index = args[1] if name in ("__getitem__", "__setitem__") else ()
        listed = any(isinstance(i, list) for i in (index if isinstance(index, tuple) else [index]))
        on_host = name in self.makers and "device" not in kwargs
        if name in self.reads or name in self.sends or on_host or listed:
            self.note(name)
        return function(*args, **kwargs)


class DataDependentShapes(TorchDispatchMode):
    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        indexed = op.overloadpacket in (aten.index, aten.index_put, aten.index_put_)
        masked = indexed and any(i is not None and i.dtype == torch.bool for i in args[1])
        if masked or op.overloadpacket in (
            aten.nonzero,
            aten.masked_select,
            aten._linalg_check_errors,
        ):
            self.waits.note(op)
        return op(*args, **(kwargs or {}))


@contextlib.contextmanager
def never_waiting(device):
    if device.type == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        with Waits() as waits, DataDependentShapes(waits):
            yield
    finally:
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")
    assert not waits.found


def prepared(settings):
    parts = Parts.build(compose(parse(settings.split())))
    generator = stream(0, device=parts.device)
    parts.method.prepare(generator)
    return parts.method, generator


def test_the_detector_notices_each_kind_of_wait():
    target = skewed_target()
    for wait in (float, lambda v: v[v > 0], lambda v: v.new_tensor([1]), lambda v: torch.ones(1)):
        target._log_density = lambda x, wait=wait: (wait(x[0, :1]), x[:, 0])[1]
        points = torch.ones(2, 2)
        with pytest.raises(AssertionError), never_waiting(torch.device("cpu")):
            target(points)


@pytest.mark.parametrize("settings", LEARNERS, ids=lambda text: text.replace(str(ROOT), ""))
def test_a_step_never_waits_for_the_device_and_is_much_the_same_in_bfloat16(settings, device):
    method, generator = prepared(settings)
    with torch.no_grad():
        # Away from the start, where every network gives zero.
        for each in (p for p in method.parameters() if p.requires_grad):
            each += 0.02 * torch.randn(each.shape, generator=generator, device=generator.device)
    method.loss(generator)
    with never_waiting(device):
        exact = method.loss(generator.manual_seed(1))[0]
        exact.backward()
    with mixed(method):
        rounded, curves = method.loss(generator.manual_seed(1))
        rounded.backward()
    assert rounded != exact
    assert rounded.item() == pytest.approx(exact.item(), rel=0.02, abs=0.01)
    assert {each.dtype for each in [rounded, *curves.values()]} <= {torch.float32, torch.float64}
    assert not any("forward" in vars(each) for each in networks(method))


@pytest.mark.parametrize("settings", ["env=pendulum", "model=soft_q env=warehouse"])
def test_an_agents_update_never_waits_for_the_device(settings, device):
    agent, generator = prepared(f"{settings} model.warmup=8")
    while agent.updated < 2:
        agent.advance(4, generator)
    with never_waiting(device):
        batch = agent.replay.draw(16, 3, 0.9, generator)
        seen = {key: agent.features(getattr(batch, key)) for key in ("observation", "successor")}
        assert "entropy" in agent.update(batch._replace(**seen), 0.1, generator)


def offset(x):
    """In bfloat16, whose steps here are 512 nats, nothing would be left of it."""
    assert not torch.is_autocast_enabled(x.device.type)
    return skewed(x @ torch.eye(2).to(x)) + 1e5


def test_mixed_precision_leaves_the_weights_exact(train):
    run = train("hardware.precision=bf16-mixed", model="pis", target=offset, dim=2, steps=20)
    close_to(run.summary, SKEWED_LOG_Z + 1e5, 0.02)
    assert run.draw(5).log_weight.dtype == torch.float64
    first_row = run.folder.metrics.read_text().splitlines()[-1].split(",")
    assert float(first_row[3]) == pytest.approx(SKEWED_LOG_Z + 1e5, abs=0.2)


@pytest.mark.filterwarnings("ignore")
def test_a_users_own_trainer_may_mix_precision_but_not_drop_it(device):
    def fit(precision):
        module = LearnerModule(PIS(skewed_target(), whiten=False, time_steps=4))
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        lightning.Trainer(max_steps=2, accelerator="cpu", precision=precision, **quiet).fit(module)
        return module

    assert fit("bf16-mixed").latest["log_z"].dtype == torch.float64
    with pytest.raises(driftwork.InputError, match="too coarse"):
        fit("bf16-true")


def test_float64_is_an_option(train):
    run = train(*TINY_PIS, "hardware.precision=64-true", target="gaussian", steps=2)
    assert {each.dtype for each in driftwork.load(run.path).model.parameters()} == {torch.float64}
