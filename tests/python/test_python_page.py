"""The examples in docs/python.md run, in order, as one program."""

import importlib.util
import os
import re
import subprocess
import sys

from harness.programs import ROOT, TIMEOUT


def test_the_examples_run(start_daemon, tmp_path):
    page = (ROOT / "docs/python.md").read_text()
    examples = re.findall(r"^```python\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)
    if not importlib.util.find_spec("torch"):
        examples = [example for example in examples if "import torch" not in example]
    assert len(examples) >= 7
    (tmp_path / "page.py").write_text("\n".join(examples))
    environment = os.environ | {"BFLY_CONNECT": start_daemon().address}
    command = [sys.executable, "-W", "error::ResourceWarning", "page.py"]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert done.returncode == 0 and "Exception ignored" not in done.stderr, done.stderr
