import contextlib
import gzip
import json
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import psutil
import pytest
import wandb
import yaml
from cases import ROOT, TINY_PIS, wandb_records
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.sdk.launch.sweeps.utils import create_sweep_command, create_sweep_command_args
from wandb.sdk.lib import wbauth

import driftwork
from driftwork.runs.folder import Folder
from driftwork.runs.trackers import CsvFile
from driftwork.runs.wandb_tracker import Wandb

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
SMALL = [*TINY_PIS, "target=gaussian", "model.whiten=false"]
KEY = "0123456789abcdef" * 2 + "01234567"


@pytest.fixture(autouse=True)
def _wandb_reads_the_environment_again(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "settings"))
    for name in ("API_KEY", "IDENTITY_TOKEN_FILE", "BASE_URL", "DIR"):
        monkeypatch.delenv(f"WANDB_{name}", raising=False)
    for name in ("STATS", "META", "MACHINE_INFO"):
        monkeypatch.setenv(f"WANDB_X_DISABLE_{name}", "true")
    wandb.teardown()
    yield
    with contextlib.suppress(ConnectionError):
        wandb.teardown()


@pytest.fixture
def no_server(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


class Answers(BaseHTTPRequestHandler):
    """As little of wandb's server as lets a run start, send its rows and finish."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        self.server.received.append(body)
        project = {"name": "driftwork", "entity": {"name": "me"}}
        data = {
            "upsertBucket": {"bucket": {"id": "1", "name": "run", "project": project}},
            "createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []},
        }
        answer = json.dumps({"data": data}).encode()
        self.send_response(503 if self.server.down else 200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """One on this machine, to which the user has logged in."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Answers) as server:
        server.received, server.down = [], False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.delenv("WANDB_MODE")
        with monkeypatch.context() as patch:
            patch.setenv("WANDB_BASE_URL", address)
            wandb_command("login", "--no-verify", "--host", address, KEY)
        # The address must come from the file, and wandb must not start without it.
        assert address in Path("settings/settings").read_text()
        yield server
        wandb.teardown()
        server.shutdown()


def wandb_command(*arguments):
    subprocess.run([sys.executable, "-m", "wandb", *arguments], capture_output=True, check=True)


def opened(name):
    Path(name).mkdir()
    tracker = Wandb()
    tracker.open(Folder(name), {}, 0)
    return tracker


def summary_in(records):
    return {key: value for each in records["summary"] for key, value in each["update"].items()}


def test_rows_with_different_curves_land_in_their_own_columns():
    folder, file = Folder("."), CsvFile()
    file.open(folder, {}, 0)
    for step, values in enumerate([{"a": 1}, {"b": 2}, {"b": 3, "a": 4}], 1):
        file.record(step, values)
    assert folder.metrics.read_text() == "step,a,b\n1,1,\n2,,2\n3,4,3\n"
    folder.metrics.write_text(folder.metrics.read_text() + "1")
    file.open(folder, {}, 2)
    assert folder.metrics.read_text() == "step,a,b\n1,1,\n2,,2\n"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(1, 20), st.integers(0, 200), st.sampled_from(["", "\0\0\0", "\0\0\n"]))
def test_rows_have_no_gap_or_repeat_wherever_the_file_was_cut(saved, beyond, debris):
    folder, file = Folder("."), CsvFile()

    def record(first, last):
        file.open(folder, {}, first)
        for step in range(first + 1, last + 1):
            file.record(step, {"a": step / 7})
        return folder.metrics.read_text()

    kept, whole = len(record(0, saved)), record(0, 30)
    cut = whole[: kept + beyond]
    folder.metrics.write_text(cut[: cut.rindex("\n") + 1] + debris if debris else cut)
    assert record(saved, 30) == whole


def test_tensorboard_gets_the_config_the_rows_the_plots_and_the_summary(train):
    run = train(*SMALL, steps=30, checkpoint_every=10, logger="tensorboard")
    # As if it had been killed before its last save.
    run.folder.checkpoint.with_name("previous.ckpt").replace(run.folder.checkpoint)
    driftwork.resume(run.path, 40, quiet=True)
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    expected = pd.read_csv(run.folder.metrics)
    assert [each.step for each in events.Scalars("loss")] == [1, 10, 20, 30, 40]
    assert np.allclose([each.value for each in events.Scalars("loss")], expected["loss"])
    assert events.Scalars("summary/log_z")[-1].value == pytest.approx(run.summary["log_z"])
    assert "curves" in events.Tags()["images"]
    assert b"paths: 32" in events.Tensors("config/text_summary")[0].tensor_proto.string_val[0]


def test_wandb_without_a_key_records_offline_and_keeps_its_id(train, monkeypatch, no_server):
    monkeypatch.delenv("WANDB_MODE")
    with pytest.warns(UserWarning, match="not logged in to http://127.0.0.1"):
        run = train(*SMALL, steps=10, logger="wandb")
    driftwork.resume(run.path, 20, quiet=True)
    first, second = wandb_records(run)
    identity = (run.path / "wandb-id.txt").read_text()
    assert first["run"][0]["run_id"] == second["run"][0]["run_id"] == identity
    assert first["run"][0]["config"]["update"]["model"]["paths"] == 32
    assert socket.gethostname() not in first["run"][0].values()
    history = pd.DataFrame(each["item"] for each in first["history"] + second["history"])
    expected = pd.read_csv(run.folder.metrics)
    assert np.allclose(history.dropna(subset="loss")[expected.columns], expected)
    assert history["plots/curves.path"].count() == 2
    assert summary_in(second)["log_z"] == run.summary["log_z"]
    assert len(first["exit"]) == len(second["exit"]) == 1


def test_wandb_with_no_server_logs_offline_and_keeps_the_key_out(train, monkeypatch, no_server):
    for name, value in {"MODE": "online", "API_KEY": KEY, "INIT_TIMEOUT": "1"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    with pytest.warns(UserWarning, match="Logging offline"):
        run = train(model="importance", target="gaussian", logger="wandb")
    assert summary_in(wandb_records(run)[-1])["log_z"] == run.summary["log_z"]
    files = [each for each in run.path.rglob("*") if each.is_file()]
    assert [each for each in files if KEY.encode() in each.read_bytes()] == []


def test_wandb_uploads_after_a_login_and_no_longer_after_wandb_offline(server):
    for name in ("sent", "kept"):
        tracker = opened(name)
        tracker.record(1, {f"curve_{name}": 0.5})
        tracker.close({"status": "finished"}, [])
        if name == "sent":
            wandb_command("offline")
    received = b"".join(server.received)
    assert (b"curve_sent" in received, b"kept" in received) == (True, False)
    assert [each.parts[0] for each in Path().glob("*/wandb/offline-run-*")] == ["kept"]


def test_wandb_gives_up_on_a_server_that_fails_before_the_end(server, monkeypatch):
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "1")
    tracker, server.down = opened("run"), True
    tracker.record(1, {"loss": 0.5})
    with pytest.warns(UserWarning, match=r"after 1 s. `wandb sync .*run/wandb/run-"):
        tracker.close({"status": "finished"}, [])


@pytest.mark.filterwarnings("ignore:Logging offline")
@pytest.mark.parametrize(
    ("login", "in_file", "variable", "expected"),
    [
        ("default", None, None, "online"),
        ("default", "offline", None, "offline"),
        ("default", "disabled", None, "disabled"),
        ("default", "offline", "online", "online"),
        ("default", "online", "offline", "offline"),
        ("http://127.0.0.1:1", None, None, "offline"),
        (None, None, "shared", "offline"),
    ],
)
def test_wandbs_mode_at_its_default_address(login, in_file, variable, expected, monkeypatch):
    """Only the settings are resolved: wandb never starts."""
    monkeypatch.setattr(wandb, "init", init := mock.Mock())
    monkeypatch.setenv("WANDB_MODE", variable) if variable else monkeypatch.delenv("WANDB_MODE")
    if login:
        host = wandb.Settings().base_url if login == "default" else login
        wbauth.write_netrc_auth(host=host, api_key=KEY)
    if in_file:
        Path("wandb").mkdir()
        Path("wandb/settings").write_text(f"[default]\nmode = {in_file}\n")
    opened("run")
    assert init.call_args.kwargs["mode"] == expected
    assert init.call_args.kwargs["settings"].finish_timeout == 60


def test_the_shipped_wandb_sweep_makes_a_command_that_works(cli, monkeypatch):
    sweep = yaml.safe_load((ROOT / "deploy/wandb-sweep.yaml").read_text())
    chosen = {
        key: {"value": law.get("value", law.get("min", law.get("values", [0])[0]))}
        for key, law in sweep["parameters"].items()
    }
    # As wandb's agent does it.
    arguments = create_sweep_command_args({"args": chosen})["args_no_hyphens"]
    program, *command = create_sweep_command(sweep["command"])
    assert (program, command.pop()) == ("driftwork", "${args_no_hyphens}")
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    monkeypatch.setenv("WANDB_RUN_ID", "chosen")
    status, printed = cli(*command, *arguments, "steps=2", "eval_draws=100", "target=gaussian")
    assert status == 0, printed
    (records,) = wandb_records(driftwork.load(Path("runs/wandb/chosen")))
    assert (records["run"][0]["run_id"], records["run"][0]["sweep_id"]) == ("chosen", "sweep")
    assert sweep["metric"]["name"] in summary_in(records)


def test_a_signal_that_ends_wandb_too_does_not_cost_the_checkpoint(cli, monkeypatch):
    record = CsvFile.record

    def preempted(self, step, values):
        record(self, step, values)
        if step == 5:
            (helper,) = (p for p in psutil.Process().children() if p.name() == "wandb-core")
            helper.kill()
            time.sleep(0.2)
        if step == 7:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(CsvFile, "record", preempted)
    status, printed = cli("train", *SMALL, "logger=wandb", "log_every=1", "out=run")
    assert (status, "wandb has stopped" in printed) == (143, True)
    assert driftwork.load("run").summary["steps"] == 7
