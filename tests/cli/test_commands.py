import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cases import ROOT

from driftwork.config import catalogue


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("trian", "Did you mean 'train'"),
        ("train", "Name a model or a problem"),
        ("train target.energy=f.py:f target.dim=2", "target=python: add that"),
        ("train pis", "key=value"),
        ("train modle=pis", "Did you mean 'model'"),
        ("train model=piss", "Did you mean 'pis'"),
        ("train model=pis +lrr=1", "Did you mean 'model.lr'"),
        ("train model=pis model.lr=abc", "model.lr=abc"),
        ("train model=pis model.lr=nan", "model.lr=nan"),
        ("train model=pis model.lr=inf", "finite"),
        ("train model=pis model.loss=kll", "Did you mean 'kl'"),
        ("train model=pis data=file", "works on a density"),
        ("train model=diffusion target=funnel", "works on samples"),
        ("train data=moons target=funnel", "one problem"),
        ("train data.path=x.csv", "data=file: add that"),
        ("train data=file", "data=file needs data.path"),
        ("train data=penguins data.condition=specie", "Did you mean 'species'"),
        ("train data=moons model.network=unet", "needs images"),
        ("train data=moons model=masked_diffusion", "needs tokens"),
        ("train data=moons model.coupling=transport model.solver=sde", "needs a score"),
        ("train model=reflow", "needs model.teacher"),
        ("train model=reflow model.teacher=absent", "no such folder"),
        ("train model=pis steps=0", "greater than 0"),
        ("train model=smc model.particles=1e12", "GB of memory"),
        ("train model=smc model.particles=10", "model.islands"),
        ("train model=smc hardware.devices=2", "one device"),
        ("train target=logistic target.path=absent.csv", "absent.csv: no such file"),
        ("train target=python target.log_density=f.py:f", "needs target.dim"),
        ("train target=python target.dim=2", "target.log_density"),
        ("train target=many_well target.dim=3", "even"),
        ("train target=gaussian target.dim=100000", "2048"),
        ("train target=gaussian target.mean=[1,2]", "2 entries"),
        ("sample run=absent n=1 out=x.npz", "no such folder"),
        ("sample run=. n=1", "needs out="),
        ("resume run=.", "no run.json"),
        ("eval rum=.", "Did you mean 'run'"),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_leaves_nothing(line, cause, cli):
    status, printed = cli(*line.split())
    assert status == 2
    assert cause in printed
    assert not list(Path().iterdir())


def test_bad_input_on_a_run(cli):
    cli("train", "model=importance", "target=gaussian", "out=run")
    for line, cause in [
        ("sample n=0 out=x.npz", "n=0"),
        ("sample n=1e13 out=x.npz", "GB of memory"),
        ("sample n=1 out=x.txt", ".npz, .npy, .csv or .nc"),
        ("sample n=1 out=run/metrics.csv", "a file of the run"),
        ("sample n=1 out=x.npz guidance=2", "for importance on gaussian"),
        ("score data=x.csv out=y.csv", "is on a density"),
        ("resume steps=5", "is a solver"),
    ]:
        status, printed = cli(*line.split(), "run=run")
        assert (status, cause in printed) == (2, True), printed


def imported_by(line):
    code = f"import sys, driftwork.cli.main as m; m.main({line.split()}); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("line", ["--help", "list", "train model=pis model.lrr=1", "sample rn=x"])
def test_help_and_mistakes_do_not_wait_for_torch(line):
    assert "torch" not in imported_by(line)


def test_solving_and_sampling_do_not_wait_for_lightning():
    slow = {"lightning", "wandb"}
    assert not slow & imported_by("train model=importance target=gaussian out=run")
    assert not (slow | {"matplotlib"}) & imported_by("sample run=run n=5 out=x.npz")
    assert Path("x.npz").exists()
    shutil.copytree(ROOT / "tests/stored/v1/flow_matching", "learned")
    for line in [
        "sample run=learned n=5 out=x.csv",
        "score run=learned data=x.csv out=scores.csv",
        "free-energy example=benzene",
    ]:
        assert not slow & imported_by(line)
    assert Path("scores.csv").exists()


def test_list_and_help_show_what_there_is(cli):
    printed = cli("list")[1]
    assert all(f"  {name} " in printed for g in catalogue.groups() for name in catalogue.options(g))
    assert "islands: 32" in cli("train", "model=smc", "--help")[1]


def test_a_log_gets_plain_lines_and_a_terminal_a_bar(cli):
    printed = cli("train", "model=smc", "target=gaussian")[1]
    assert ("tempering 100%" in printed, "\x1b" in printed, "\r" in printed) == (True, False, False)
    assert "Run folder: runs/" in printed

    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "driftwork", "train", "model=smc", "target=gaussian"]
    environment = {"TERM": "xterm", "LANG": "C.UTF-8", "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, stderr=terminal, stdout=subprocess.DEVNULL, env=environment):
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):
            while True:
                shown += os.read(screen, 4096)
    os.close(screen)
    assert "━" in shown.decode()


def test_results_are_printed_on_a_terminal_that_has_only_ascii():
    command = [sys.executable, "-m", "driftwork", "train", "model=importance", "target=mixture"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True
    )
    assert rb"\xb1" in done.stdout
