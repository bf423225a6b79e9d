"""An exported model of data gives, from the same noise, the rows that the model itself gives."""

from pathlib import Path

import numpy as np
import pytest
import torch
from cases import fit

from driftwork.core.dataset import Context
from driftwork.core.errors import InputError
from driftwork.core.random import stream
from driftwork.methods.generative.base import Sampling
from driftwork.methods.generative.diffusion import Diffusion
from driftwork.methods.generative.flow_matching import FlowMatching
from driftwork.methods.generative.masked_diffusion import MaskedDiffusion
from driftwork.methods.generative.normalizing_flow import NormalizingFlow
from driftwork.methods.generative.one_step import Consistency, Reflow
from driftwork.problems.data.prepared import Prepared
from driftwork.problems.data.sources import File, Markov, Moons
from driftwork.tasks.data.export import export_model

SMALL = {"width": 8, "batch_size": 32, "patience": None}


def table():
    """Each kind of column that a codec knows."""
    random = np.random.RandomState(0)
    a, b, dose = random.randn(3, 600)
    kind = random.choice(["ash", "elm", "oak"], 600)
    columns = {
        "kind": kind,
        "dose": dose,
        "bent": dose**2 + 0.2 * a,
        "size": np.exp(2 * b),
        "share": random.rand(600).round(2),
        "gain": np.where(random.rand(600) < 0.4, 0.0, 5 + random.randn(600)),
        "sum": 2 * (dose**2 + 0.2 * a) + dose + 1,
        "same": np.full(600, 7.0),
        "sick": np.where(dose + (kind == "oak") > random.randn(600), "yes", "no"),
    }
    lines = [",".join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=True)]]
    Path("table.csv").write_text("\n".join(lines))
    return File(path="table.csv", condition=["kind", "dose"])


def images():
    random = np.random.RandomState(0)
    pixels = random.randint(256, size=(60, 5, 6, 3), dtype=np.uint8)
    np.save("images.npy", pixels)
    return File(path="images.npy")


def moons():
    return Moons(rows=300)


def trained(source, kind, **options):
    torch.manual_seed(0)
    data, like = Prepared(source(), kind.takes_tokens), torch.zeros(())
    given = data.codec.dataset(data.rows(data.train, like), data.rows(data.validation, like))
    if kind in (Reflow, Consistency):
        options |= {"teacher": fit(FlowMatching(given, components=1), 0, stream(0)), "paths": 50}
    return fit(kind(given, **SMALL | options), 3, stream(0)), data


def load(path):
    return torch.jit.load(path) if path.suffix == ".pt" else torch.export.load(path).module()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("suffix", [".pt", ".pt2"])
@pytest.mark.parametrize(
    ("source", "kind", "options", "steps"),
    [
        (table, FlowMatching, {"components": 2}, 1),
        (moons, FlowMatching, {"patience": 300}, None),
        (moons, FlowMatching, {"prediction": "velocity", "components": 0}, 1),
        (moons, Diffusion, {"prediction": "noise", "components": 0, "solver": "sde"}, 1),
        (images, Diffusion, {"network": "unet", "components": 0}, 2),
        (moons, NormalizingFlow, {"transforms": 2, "components": 2}, None),
        (table, NormalizingFlow, {"transforms": 1, "components": 1}, None),
        (moons, Consistency, {}, 2),
        (images, Reflow, {}, None),
    ],
)
def test_the_file_gives_the_models_own_draws(source, kind, options, steps, suffix):
    (model, data), how = trained(source, kind, **options), Sampling(solver_steps=steps)
    codec, path = data.codec, Path("model" + suffix)
    text, program = export_model(model, codec, path, how), load(path)
    assert f"torch.randn(n, {model.latent_size - 1})" in text
    for n in (1, 200):
        latent, wanted = torch.randn(n, model.latent_size), None
        inputs = latent[:, 1:].clone()
        if source is table:
            values = data.values(data.train[:n])
            own = codec.encode(values, model.like).context
            wanted = Context(own.labels[:, :1], own.numbers)
            # The first normal picks among the conditions: here, each row its own.
            latent[:, 0] = torch.special.ndtri((torch.arange(n) + 0.5) / n)
            inputs = {"noise": inputs, "conditions": torch.from_numpy(values[:, :2].copy())}
        model.chunk = n
        expected = codec.decode(model.generate(latent, wanted, how, torch.manual_seed(1)))
        torch.manual_seed(1)
        found = program(inputs)
        assert found.shape == (n, *codec.shape)
        assert np.isclose(found.flatten(1), expected, rtol=1e-4, atol=1e-4).mean() > 0.9999
    if source is table:
        assert codec.derived and codec.constants and model.start.data_transform.trend
        assert "0 = ash, 1 = elm, 2 = oak" in text and "the columns kind, dose." in text
        inputs["conditions"][0, 0] = 3
        assert program(inputs).isnan().any(1).nonzero().tolist() == [[0]]


@pytest.mark.parametrize("suffix", [".pt", ".pt2"])
def test_what_cannot_be_exported_is_refused(suffix):
    class Branching(torch.nn.Linear):
        def forward(self, t, x, context):
            return torch.stack([super(Branching, self).forward(row) for row in x])

    path = Path("model" + suffix)
    for (model, data), cause in [
        (trained(lambda: Markov(rows=100), MaskedDiffusion), "masked_diffusion"),
        (trained(moons, FlowMatching, module=Branching(2, 2), components=0), "Your own parts"),
    ]:
        with pytest.raises(InputError, match=cause):
            export_model(model, data.codec, path, Sampling(solver_steps=1))
        assert not path.exists()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_an_adaptive_solver_gives_way_to_fixed_steps():
    model, data = trained(moons, FlowMatching, solver="dopri5", components=0)
    path = Path("model.pt")
    assert "32 midpoint steps" in export_model(model, data.codec, path)
    latent = torch.randn(50, model.latent_size)
    expected = data.codec.decode(model.generate(latent, None, Sampling(), stream(0)))
    np.testing.assert_allclose(load(path)(latent[:, 1:]), expected, atol=0.01)
