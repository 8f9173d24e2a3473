"""bfly beside the libraries that it imitates. tests/fixtures/remake.py made the expected files."""

import json
from pathlib import Path

import numpy as np
import pytest
from harness.programs import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
CASES = json.loads((FIXTURES / "cases.json").read_text())

PROCESSOR_FLAGS = {
    "baseline": set(),
    "avx2": {"avx2", "fma"},
    "avx512": {"avx512f"},
}

MEASURES = {
    "max": lambda error, _: error.max(),
    "mean": lambda error, _: error.mean(),
    "relative": lambda error, expected: np.linalg.norm(error) / np.linalg.norm(expected),
    "each": lambda error, expected: (error / np.maximum(np.abs(expected), 1e-30)).max(),
}


@pytest.fixture(params=PROCESSOR_FLAGS)
def instruction_set(request):
    if not PROCESSOR_FLAGS[request.param] <= set(Path("/proc/cpuinfo").read_text().split()):
        pytest.skip(f"this processor has no {request.param}")
    return request.param


@pytest.mark.parametrize("name", CASES)
def test_matches_the_peer(bfly, tmp_path, instruction_set, name):
    case, output = CASES[name], tmp_path / "out.npy"
    bfly(*case["arguments"].split(), "-o", output, cwd=FIXTURES, env={"BFLY_ISA": instruction_set})
    result, expected = np.load(output), np.load(FIXTURES / f"{name}.npy")
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    error = np.abs(result.astype(np.complex128) - expected)
    for measure, bound in case["bounds"].items():
        assert MEASURES[measure](error, expected) <= bound, f"{measure}, beside {case['peers']}"


def test_the_instruction_set_asked_for_is_the_one_used(start_daemon, instruction_set):
    daemon = start_daemon(env={"BFLY_ISA": instruction_set})
    assert instruction_set in daemon.connect().report().devices[0].detail.lower()


def test_every_mel_preset_has_a_peer(bfly):
    presets = json.loads(bfly("presets", "--json").stdout)
    names = {preset["name"] for preset in presets if preset["command"] == "mel"}
    assert names and names <= set(CASES)


def test_the_sample_gives_whisper_features(bfly, tmp_path):
    sample = ROOT / "samples" / "speech.wav"
    bfly("mel", sample, "--preset", "whisper", "-o", "speech.npy")
    sample_count = (sample.stat().st_size - 44) // 2
    assert np.load(tmp_path / "speech.npy").shape == (sample_count // 160, 80)
