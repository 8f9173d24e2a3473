"""tests/conftest.py, on tests that hang."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness.jobs import eventually, process_fields
from harness.programs import ROOT, TIMEOUT

HANGS = """
import ctypes, pathlib, signal, subprocess

def start_child():
    child = subprocess.Popen(["sleep", "9999"])
    pathlib.Path("child").write_text(str(child.pid))
    return child

def test_waits_for_a_child():
    with start_child() as child:
        signal.setitimer(signal.ITIMER_REAL, 0.01)  # brings the limit forward
        child.wait()

def test_is_stuck_in_c():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    start_child()
    ctypes.PyDLL(None).sleep(9999)

def test_passes():
    pass
"""


def run_pytest(folder: Path, *arguments: str) -> str:
    """Requires a failure, and that the test's child has gone."""
    shutil.copy(ROOT / "tests/conftest.py", folder)
    (folder / "test_hangs.py").write_text(HANGS)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *arguments],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIMEOUT,
    )
    assert done.returncode == 1, done.stdout
    eventually(lambda: not process_fields(int((folder / "child").read_text())))
    return done.stdout


def test_a_hang_fails_where_it_stands_and_the_next_test_runs(tmp_path: Path) -> None:
    said = run_pytest(tmp_path, "-k", "child or passes")
    assert "1 failed, 1 passed" in said
    assert ">           child.wait()" in said
    assert "took more than 600 s" in said and ": sleep 9999" in said


@pytest.mark.first
def test_a_hang_in_c_ends_its_worker(tmp_path: Path) -> None:
    said = run_pytest(tmp_path, "-k", "stuck", "-n", "1", "-o", "time_limit=3")
    assert "Timeout (0:00:06)!" in said and "in test_is_stuck_in_c" in said
