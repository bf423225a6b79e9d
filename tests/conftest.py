import gc
import os

import pytest
import torch
from hypothesis import settings

import driftwork
from driftwork.cli.main import main

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", OMP_NUM_THREADS="1")
torch.set_num_threads(1)
# As the command does: otherwise torch's and Lightning's objects are searched again and again.
gc.set_threshold(50_000, 20, 20)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--device", choices=["cpu", "cuda"], default="cpu", help="where the tests' runs are made"
    )


def pytest_configure(config):
    """Runs take hardware=auto, so they go to the GPU unless it is hidden from them."""
    if config.getoption("device") == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif not torch.cuda.is_available():
        raise pytest.UsageError("--device cuda needs a GPU, and torch sees none.")


@pytest.fixture
def device(request):
    return torch.device(request.config.getoption("device"))


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _plots_only_where_they_are_tested(request, monkeypatch):
    """Drawing them takes longer than most of the tests' runs."""
    if request.path.parent.name not in ("config", "runs"):
        monkeypatch.setattr("driftwork.tasks.plotting.save_figures", lambda *_: [])


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.fixture
def train():
    return lambda *args, **options: driftwork.train(*args, quiet=True, **options)


@pytest.fixture
def cli(capsys):
    """Run the command in this process; gives its status and all that it printed."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(each) for each in arguments])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run
