"""What the daemon says of an NVIDIA driver that it cannot use. mock_libcuda.c plays the driver."""

import contextlib
import ctypes
import os
from pathlib import Path

import pytest
from harness.programs import BFLYD
from harness.versions import run_tool
from harness.wire import features, noise_clip

HAS_CUDA = BFLYD.exists() and b"built without CUDA" not in BFLYD.read_bytes()
needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="needs a build with CUDA")


@pytest.fixture(scope="module")
def mock_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("mock_libcuda.c")
    run_tool("cc", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1")
    return folder


@pytest.fixture
def start_with(start_daemon, mock_folder):
    def start(gpus="on", **env):
        path = {"LD_LIBRARY_PATH": str(mock_folder)}
        daemon = start_daemon(env=path | env, gpus=gpus, workers=1)
        daemon.log.wait("is ready")
        return daemon

    return start


def assert_explained(daemon, *phrases):
    client = daemon.connect()
    trouble = client.report().gpu_trouble
    assert all(phrase in trouble for phrase in phrases), trouble
    (line,) = [line for line in daemon.log.lines if trouble in line]
    assert "warning" in line
    client.compute(noise_clip(), features("kaldi", device="cpu")).ok()


def assert_silent(daemon):
    assert not daemon.log.matches("NVIDIA|GPU|CUDA")
    assert daemon.connect().report().gpu_trouble == ""


@needs_cuda
@pytest.mark.parametrize(
    ("env", "phrases"),
    [
        ({"MOCK_VERSION": "11080"}, ["too old", "CUDA 11.8", "install one for CUDA"]),
        ({"MOCK_MISSING": "cuMemAllocAsync"}, ["offers no cuMemAllocAsync", "reinstall"]),
        ({"MOCK_INIT": "803"}, ["the mock's own words", "803", "kernel module", "reboot"]),
        ({"MOCK_INIT": "100", "CUDA_VISIBLE_DEVICES": ""}, ["CUDA_VISIBLE_DEVICES is empty"]),
    ],
    ids=["old", "incomplete", "mismatched", "masked"],
)
def test_an_unusable_driver_is_explained(start_with, env, phrases):
    assert_explained(start_with(**env), *phrases)


@needs_cuda
@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="the devices are not hidden here")
@pytest.mark.parametrize("result", ["100", "304"])
def test_hidden_devices_point_to_the_drop_in(start_with, bfly, result):
    daemon = start_with(MOCK_INIT=result, CUDA_VISIBLE_DEVICES="0")
    assert_explained(daemon, "/dev/nvidiactl", "gpu.conf", "as its user")
    assert "gpu.conf" in bfly("status", "--connect", daemon.address).stdout


@needs_cuda
def test_a_library_that_does_not_load_is_not_taken_for_none(start_with, tmp_path):
    (tmp_path / "libcuda.so.1").write_bytes(b"torn")
    assert_explained(start_with(LD_LIBRARY_PATH=str(tmp_path)), "does not load", "libcuda.so.1")


@needs_cuda
def test_one_bad_card_is_named_and_the_others_are_used(start_with):
    daemon = start_with(MOCK_GPUS="3", MOCK_BUSY_GPU="1")
    assert [each.name for each in daemon.connect().report().devices] == ["cpu", "cuda:0", "cuda:2"]
    assert_explained(daemon, "GPU 1", "CUDA error 46")


@pytest.mark.skipif(HAS_CUDA, reason="needs a build without CUDA")
def test_a_build_without_cuda_mentions_a_driver_in_passing(start_with):
    daemon = start_with()
    assert "warning" not in daemon.log.wait(".*NVIDIA driver.*built without CUDA")[0]
    assert daemon.connect().report().gpu_trouble == ""


def test_nothing_is_said_with_gpus_off(start_with):
    assert_silent(start_with(gpus="off", MOCK_INIT="803"))


def test_nothing_is_said_without_a_driver(start_with):
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        pytest.skip("this machine has a driver")
    assert_silent(start_with(LD_LIBRARY_PATH=""))
