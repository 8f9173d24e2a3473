"""Sums up a run of scripts/test in one line, and exits with 1 unless all was well.

usage: count_tests.py BUILD_FOLDER PYTEST_EXIT_STATUS

A failure outside any test (a runner that crashed, a sanitizer's report) counts as one failed test.
"""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

CHECK_SUMMARY = re.compile(r"Checks: (\d+), Failures: (\d+), Errors: (\d+)")
# LeakSanitizer says this of a thread that dies while it is being checked. It is not a finding.
ONLY_LOST_THREADS = re.compile(r"(==\d+==Unable to get registers from thread \d+\.\n)+")


def count_program(result: str, output: str) -> Counter[str]:
    """Counts the Check tests of one program. A program without any is one test."""
    if result == "SKIP":
        return Counter(skipped=1)
    crashed = int(result != "OK")
    summary = CHECK_SUMMARY.search(output)
    if not summary:
        return Counter(passed=1 - crashed, failed=crashed)
    total, failures, errors = map(int, summary.groups())
    return Counter(passed=total - failures - errors, failed=max(failures + errors, crashed))


def count_meson(log: Path) -> Counter[str]:
    lines = log.read_bytes().splitlines() if log.exists() else []
    counts = Counter(failed=int(not lines))
    for program in map(json.loads, lines):
        counts += count_program(program["result"], program.get("stdout") or "")
    return counts


def count_pytest(reports: Iterable[Path], status: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    for case in (case for each in reports for case in ElementTree.parse(each).iter("testcase")):
        marks = {child.tag for child in case}
        if marks & {"failure", "error"}:
            counts["failed"] += 1
        else:
            counts["skipped" if "skipped" in marks else "passed"] += 1
    counts["failed"] = max(counts["failed"], int(status != 0))
    return counts


def main(folder: Path, pytest_status: int) -> int:
    counts = count_meson(folder / "meson-logs/testlog.json")
    counts += count_pytest(folder.glob("results/pytest*.xml"), pytest_status)
    for report in sorted(folder.glob("results/sanitizer.*")):
        text = report.read_text(errors="replace")
        print(f"{report}:\n{text}")
        counts["failed"] += not ONLY_LOST_THREADS.fullmatch(text)
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
