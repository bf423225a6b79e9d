import re
from pathlib import Path

import pytest

import driftwork
from driftwork.config.secrets import given_in, is_secret, scrubbed
from driftwork.config.sweeps import expand

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
ENVIRONMENT = """
import gymnasium
def make(api_key, database, login, max_tokens, fail=False):
    assert (api_key, login) == ("hunter2-key", "hunter2-token")
    environment = gymnasium.make("CartPole-v1").unwrapped
    step, steps = environment.step, []
    def failing(action):
        steps.append(action)
        if fail and len(steps) > 200:
            raise ConnectionError(f"{database} refused {api_key} and {login}")
        return step(action)
    environment.step = failing
    return environment
"""
GIVEN = {
    "api_key": "hunter2-key",
    "database": "postgres://me:hunter2-word@host/db",
    "login": "hunter2-token",
}
KEYWORDS = [f"env.kwargs.{key}={value}" for key, value in GIVEN.items()]
SETTINGS = ["env=python", "env.factory=robot.py:make", "env.kwargs.max_tokens=5", "eval_draws=2"]


@pytest.fixture(autouse=True)
def _robot(monkeypatch, _in_scratch_folder):
    monkeypatch.setenv("ROBOT_TOKEN", "hunter2-token")
    Path("robot.py").write_text(ENVIRONMENT)


def leaks():
    files = [each for each in Path("run").rglob("*") if each.is_file()]
    return [each for each in files if b"hunter2" in each.read_bytes()]


def test_names():
    assert all(map(is_secret, ["HF_TOKEN", "apiKey", "AWS_SECRET_ACCESS_KEY", "db.password"]))
    assert not any(map(is_secret, ["max_tokens", "TOKEN_FILE", "data.key", "compass", "author"]))
    assert scrubbed("at http://h/?api_key=abcdefgh&n=1", {"u": "http://h/?api_key=abcdefgh"}) == (
        "at http://h/?api_key=<hidden>&n=1"
    )


def test_a_run_keeps_no_secret_and_asks_for_it_again(cli):
    command = ["train", *SETTINGS, *KEYWORDS, "logger=tensorboard", "out=run"]
    status, printed = cli(*command, "steps=8")
    assert (status, "hunter2" in printed, leaks()) == (0, False, [])
    assert driftwork.load("run").config["env"]["kwargs"]["max_tokens"] == 5
    assert cli("export", "run=run", "out=policy.pt")[0] == 0
    status, printed = cli("resume", "run=run", "trust=true")
    assert (status, "env.kwargs.api_key" in printed) == (2, True)
    assert cli("resume", "run=run", "trust=true", "steps=12", *KEYWORDS)[0] == 0
    assert cli(*command, "steps=16")[0] == 0
    assert driftwork.load("run", trust=True, kwargs=GIVEN).evaluate()["steps"] == 16
    assert leaks() == []


def test_a_density_is_never_called_with_the_mark_of_its_secret(cli):
    Path("well.py").write_text("def energy(x, api_key):\n    return x.square().sum(-1)\n")
    well, key = (
        ["target=python", "target.energy=well.py:energy"],
        "target.kwargs.api_key=hunter2-key",
    )
    assert cli("train", *well, "target.dim=1", key, "model=importance", "out=run")[0] == 0
    command = ["sample", "run=run", "n=5", "out=x.npy", "trust=true"]
    status, printed = cli(*command)
    assert (status, "target.kwargs.api_key" in printed) == (2, True)
    assert (cli(*command, key)[0], leaks()) == (0, [])


def test_nor_does_an_error_that_quotes_one(cli):
    failing = ["env.kwargs.fail=true", "model.envs=1", "steps=300"]
    status, printed = cli("train", *SETTINGS, *KEYWORDS, *failing, "out=run")
    assert (status, "refused <hidden>" in printed, "hunter2" in printed) == (2, True, False)
    assert "refused" in Path("run/report.html").read_text()
    assert leaks() == []


def test_a_secret_of_the_environment_is_not_resolved_into_a_setting(cli):
    status, printed = cli(
        "train", "model=smc", "logger=wandb", "logger.entity=${oc.env:ROBOT_TOKEN}"
    )
    assert (status, "ROBOT_TOKEN" in printed, "hunter2" in printed) == (2, True, False)


@pytest.mark.parametrize(
    "given", ["={api_key:hunter2-key}", ".pass='hunter2-key'", ".key=hunter2-0123456789"]
)
def test_however_a_secret_is_written_it_stays_out_of_names_and_messages(given):
    argument = f"env.kwargs{given}"
    secret = re.search(r"hunter2-\w+", given)[0]
    assert "hunter2" not in scrubbed(f"refused {secret}", given_in([argument]))
    assert "hunter2" not in expand([f"{argument},null"])[0].name
