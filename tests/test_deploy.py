"""The batch script against stand-ins for SLURM, and what the Dockerfile and the Job promise."""

import json
import math
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from cases import ROOT

SBATCH = ROOT / "deploy" / "train.sbatch"
ARRAY = {"SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "2"}
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
JOB = yaml.safe_load((ROOT / "deploy" / "job.yaml").read_text())["spec"]
POD = JOB["template"]["spec"]
(CONTAINER,) = POD["containers"]
STEPS = re.findall(r"^([A-Z]+) (.*)", (ROOT / "Dockerfile").read_text().replace("\\\n", ""), re.M)
LAST = dict(STEPS)


def submit(*arguments, srun="exit 0", preempted="None", **variables):
    """Run the script as job 7. Gives its status, the tasks' command and the jobs it requeued."""
    Path("bin").mkdir()
    for name, code in {"srun": srun, "scontrol": f"echo PreemptTime={preempted}"}.items():
        Path("bin", name).write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" >> {name}.txt\n{code}\n')
        Path("bin", name).chmod(0o755)
        Path(f"{name}.txt").touch()
    path = f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}"
    environment = {"PATH": path, "SLURM_JOB_ID": "7", **variables}
    status = subprocess.run(["bash", SBATCH, *arguments], env=environment, timeout=30).returncode
    command = Path("srun.txt").read_text().splitlines()
    while command[0].startswith("--"):
        del command[0]
    return status, command, re.findall(r"requeue\n(.*)", Path("scontrol.txt").read_text())


@pytest.mark.parametrize(
    ("given", "variables", "added"),
    [
        (["model=pis", "data.layout=x"], {}, ["out=runs/slurm-7"]),
        (["out=my runs/a", "data.path=*", "seed=${steps}", "x='a  b'"], {}, []),
        (["-m", "seed=0,1,2"], {}, ["out=runs/slurm-7"]),
        (["-m", "seed=0,1,2"], ARRAY, ["only=2", "out=runs/slurm-5"]),
        (["-m", "seed=0,1,2", "out=sweep"], ARRAY, ["only=2"]),
        ([], ARRAY, ["out=runs/slurm-5_2"]),
    ],
)
def test_arguments_pass_unchanged_and_the_folder_is_stable(given, variables, added):
    assert submit(*given, **variables) == (0, ["driftwork", "train", *given, *added], [])


@pytest.mark.parametrize("status", [0, 1, 2, 130, 137, 138, 143])
def test_of_the_statuses_only_the_warning_requeues(status):
    ended, _, asked = submit(srun=f"exit {status}")
    assert (ended, asked) == (status, ["7"] if status == 138 else [])


@pytest.mark.parametrize(("status", "asked"), [(143, ["7"]), (0, []), (1, [])])
def test_a_stop_in_the_grace_time_of_a_preemption_requeues(status, asked):
    assert submit(srun=f"exit {status}", preempted="2030-01-01T00:00:00")[2] == asked


def test_an_array_element_requeues_only_itself():
    assert submit(srun="exit 138", **ARRAY)[2] == ["5_2"]


def test_a_job_cancelled_while_it_saves_waits_and_stays_cancelled():
    status, _, asked = submit(srun="kill -TERM $PPID; sleep 0.1; exit 138")
    assert (status, asked) == (138, [])


@pytest.mark.parametrize(("restarts", "requeued"), [("2", True), ("3", False)])
def test_requeues_are_bounded(restarts, requeued):
    _, _, asked = submit(srun="exit 138", SLURM_RESTART_COUNT=restarts, DRIFTWORK_REQUEUES="3")
    assert bool(asked) == requeued


def test_the_warning_goes_to_the_tasks_and_the_log_survives():
    options = dict(re.findall(r"^#SBATCH --([\w-]+)=?(.*)", SBATCH.read_text(), re.M))
    assert options["signal"].startswith("USR1@")
    assert (options["requeue"], options["open-mode"]) == ("", "append")


def test_threads_follow_the_allocation():
    submit(srun="echo $OMP_NUM_THREADS > threads", SLURM_CPUS_PER_TASK="6", OMP_NUM_THREADS="64")
    assert Path("threads").read_text() == "6\n"


@pytest.mark.parametrize("gpus", ["", "0,1"])
def test_an_image_runs_through_apptainer(gpus):
    _, command, _ = submit("out=a", DRIFTWORK_IMAGE="my image.sif", SLURM_JOB_GPUS=gpus)
    assert command[:3] == ["apptainer", "exec", "--unsquash"]
    assert command[-4:] == ["my image.sif", "driftwork", "train", "out=a"]
    assert ("--nv" in command) == bool(gpus)


def test_the_image_is_pinned_and_runs_driftwork_itself_as_a_user():
    assert re.fullmatch(r"BASE=python:3\.\d+\.\d+-slim-\w+", STEPS[0][1])
    assert json.loads(LAST["ENTRYPOINT"]) == ["driftwork"]
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", LAST["USER"])


def test_every_download_is_pinned_and_comes_before_the_source():
    source = STEPS.index(("COPY", "README.md ./"))
    for number, (_, text) in enumerate(STEPS):
        if "pip install" in text:
            assert ("-c constraints.txt" if number < source else "--no-index") in text
    early = {text.split()[0] for word, text in STEPS[:source] if word == "COPY"}
    assert early == {"constraints.txt", "pyproject.toml"}


def test_the_dependency_layer_lists_all_that_the_offline_step_needs():
    (code,) = re.findall(r'python -c "(.*?)"', "\n".join(text for _, text in STEPS))
    listed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    needed = {*PROJECT["project"]["dependencies"], *PROJECT["build-system"]["requires"]}
    assert needed < set(listed.splitlines())
    assert "tensorboard" in listed


def test_the_build_sees_all_that_the_wheel_needs():
    wheel = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = [*wheel["packages"], *wheel["force-include"], PROJECT["project"]["readme"]]
    copied = {text.split()[0] for word, text in STEPS if word == "COPY"}
    assert {Path(each).parts[0] for each in needed} <= copied
    assert set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)) == copied


def test_the_job_has_one_index_for_each_run_and_keeps_them_on_the_claim():
    settings = dict(each.split("=") for each in CONTAINER["args"] if "=" in each)
    assert JOB["completionMode"] == "Indexed"
    assert JOB["completions"] == math.prod(len(each.split(",")) for each in settings.values())
    assert settings["only"] == "$(JOB_COMPLETION_INDEX)"
    (claim,) = (each["name"] for each in POD["volumes"] if "persistentVolumeClaim" in each)
    assert {"name": claim, "mountPath": LAST["WORKDIR"]} in CONTAINER["volumeMounts"]
    assert not Path(settings["out"]).is_absolute()


def test_the_job_fits_the_image():
    security = POD["securityContext"]
    assert f"{security['runAsUser']}:{security['runAsGroup']}" == LAST["USER"]
    assert "command" not in CONTAINER
    (home,) = re.findall(r"HOME=(\S+)", LAST["ENV"])
    assert home in [each["mountPath"] for each in CONTAINER["volumeMounts"]]


def test_the_job_ignores_disruptions_and_gives_up_on_bad_input(cli):
    disruption, bad_input = JOB["podFailurePolicy"]["rules"]
    assert disruption == {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    assert bad_input["action"] == "FailIndex"
    assert bad_input["onExitCodes"]["values"] == [cli("train", "nonsense")[0]]
