"""The Python examples of each page run, in order, as one program."""

import importlib.util
import os
import re
import subprocess
import sys

import pytest
from harness.programs import ROOT, TIMEOUT


@pytest.mark.parametrize(
    ("path", "least"),
    [
        ("docs/python.md", 7),
        pytest.param("docs/in-process.md", 3, marks=pytest.mark.in_process),
        pytest.param("README.md", 1, marks=pytest.mark.in_process),
    ],
)
def test_the_examples_run(start_daemon, tmp_path, path, least):
    page = (ROOT / path).read_text()
    examples = re.findall(r"^```python\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)
    if not importlib.util.find_spec("torch"):
        examples = [example for example in examples if "import torch" not in example]
    assert len(examples) >= least
    (tmp_path / "page.py").write_text("\n".join(examples))
    environment = os.environ | {"BFLY_CONNECT": start_daemon().address}
    command = [sys.executable, "-W", "error::ResourceWarning", "page.py"]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert done.returncode == 0 and "Exception ignored" not in done.stderr, done.stderr
