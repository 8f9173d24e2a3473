"""bfly sweep: its grid, its three forms, and that it leaves nothing behind."""

import csv
import json
import os
import signal
import subprocess

import pytest
from harness.programs import TIMEOUT

KERNELS = {"exact": "exact", "learned": "butterfly", "gated": "butterfly", "welch": "exact"}


@pytest.fixture
def sweep(bfly, shared_daemon):
    def run(words, address=shared_daemon.address, **options):
        done = bfly("sweep", *words.split(), "--json", "--connect", address, **options)
        return json.loads(done.stdout)["cells"]

    return run


def test_each_variant_runs_its_kernel_and_is_right(sweep):
    cells = sweep("--variants exact,learned,gated,native,welch --max-size 128 --max-batch 5")
    kernels = [*KERNELS.items(), ("native", "native")]
    assert {(cell["variant"], cell["kernel"], cell["n_fft"], cell["batch"]) for cell in cells} == {
        (variant, kernel, size * 7 // 8 if variant == "native" else size, batch)
        for variant, kernel in kernels
        for size in (64, 128)
        for batch in (1, 2, 4, 5)
    }
    for cell in cells:
        assert (cell["device"], cell["status"]) == ("cpu", "ok")
        assert 1e-8 < cell["error"] < 1e-6  # float32's rounding, so the reference is not a copy
        assert 0 <= cell["compute_us"] <= cell["round_trip_us"]


def test_the_cap_halves_with_each_doubling(sweep):
    cells = sweep("--variants exact --max-size 512 --limit")
    cells += sweep("--variants exact --min-size 70000 --limit")
    limits = [(cell["n_fft"], cell["batch"]) for cell in cells]
    assert limits == [(64, 4096), (128, 4096), (256, 2048), (512, 1024), (131072, 4)]


def test_a_failing_cell_is_recorded_and_the_sweep_goes_on(bfly, sweep, start_daemon):
    # Four rows of 64 are within this work, one row of 128 is, and none of 256.
    address = start_daemon(max_work=4 * 64 * 6).address
    words = "--variants exact --max-size 256 --max-batch 8"
    done = bfly("sweep", *words.split(), "--csv", "--connect", address)
    rows = list(csv.DictReader(done.stdout.splitlines()))
    assert [row["status"] == "ok" for row in rows] == [1, 1, 1, 0, 1, 0, 0, 0, 0, 0, 0, 0]
    assert "8 of 12 cells failed" in done.stderr
    assert (rows[3]["status"], rows[3]["error"]) == ("too_large", "")
    assert rows[3]["message"] == sweep(words, address)[3]["message"] != ""

    limits = sweep(f"{words} --limit", address)
    assert [(cell["batch"], cell["status"]) for cell in limits] == [
        (batch, "too_large") for batch in (4, 1, 0)
    ]


def test_a_huge_batch_is_refused_before_it_is_made(sweep, start_daemon):
    address = start_daemon(max_payload="1MiB").address
    (cell,) = sweep("--variants exact --max-size 64 --max-batch 16777216 --limit", address)
    assert cell["batch"] == 2**20 // (64 * 8) and "max_payload" in cell["message"]


def test_training_leaves_no_job_model_or_file(bfly, sweep, daemon, tmp_path):
    words = "--variants gated,train --max-size 128 --max-batch 1"
    cells = sweep(words, daemon.address, env={"TMPDIR": str(tmp_path)})[2:]
    assert [(cell["status"], cell["steps"]) for cell in cells] == [("ok", 48), ("ok", 44)]
    # It starts from twiddles that are 0.01 radians off, in each of at least six stages.
    assert all(cell["compute_us"] > 0 and 0 < cell["error"] < 0.01 for cell in cells)
    assert not os.listdir(tmp_path)
    for group in ("job", "model"):
        listed = json.loads(bfly(group, "list", "--json", "--connect", daemon.address).stdout)
        assert not listed


def test_an_interrupted_sweep_leaves_no_file(bfly, shared_daemon, tmp_path):
    words = ("sweep", "--variants", "train", "--connect", shared_daemon.address)
    environment = bfly.env | {"TMPDIR": str(tmp_path)}
    with bfly.start(*words, stdout=subprocess.PIPE, env=environment) as process:
        process.stdout.readline()
        assert b" ok" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT) == -signal.SIGINT
    assert not os.listdir(tmp_path)


def test_another_machines_training_is_not_passed_off_as_measured(sweep, shared_daemon):
    cells = sweep("--variants exact,train --max-size 64 --max-batch 1", shared_daemon.tcp_address)
    assert [cell["status"] for cell in cells] == ["ok", "unsupported"]


def test_the_table_through_a_private_daemon(bfly):
    lines = bfly("sweep", "--variants=welch", "--max-size=64", "--max-batch=1", "--private").stdout
    heading, row = (line.split() for line in lines.splitlines()[:2])
    assert heading[:5] == ["device", "variant", "kernel", "n_fft", "batch"]
    assert row[:5] == ["cpu", "welch", "exact", "64", "1"] and row[-1] == "ok"


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("--variants exact,,welch", 2, "--variants takes some of"),
        ("--min-size 65 --max-size 127", 2, "no power of two"),
        ("--csv --json", 2, "not both"),
        ("--device cuda:7", 1, "there is no device"),
    ],
)
def test_refusals(bfly, shared_daemon, words, status, cause):
    done = bfly("sweep", *words.split(), "--connect", shared_daemon.address, status=status)
    assert cause in done.stderr and not done.stdout
