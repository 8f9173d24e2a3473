"""What scripts/count_tests.py makes of the files that sanitizers write."""

import json
import subprocess
import sys

import pytest
from harness.programs import ROOT, TIMEOUT

LOST_THREAD = "==12==Unable to get registers from thread 11.\n"
LEAK = "==11==ERROR: LeakSanitizer: detected memory leaks\n"


@pytest.mark.parametrize(
    ("report", "failed"), [(LEAK, 1), (LOST_THREAD + LEAK, 1), ("", 1), (LOST_THREAD * 2, 0)]
)
def test_any_report_fails_the_run_unless_it_only_names_lost_threads(tmp_path, report, failed):
    files = {
        "meson-logs/testlog.json": json.dumps({"result": "OK"}),
        "results/sanitizer.11": report,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    count = [sys.executable, ROOT / "scripts/count_tests.py", tmp_path, "0"]
    done = subprocess.run(count, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == failed
    assert done.stdout.endswith(f"{report}\n1 passed, {failed} failed\n")
