"""bfly model merge, and export in the scalar layout, read back with PyPI's safetensors."""

import json

import numpy as np
import pytest
from harness.checkpoints import as_scalars, assert_serves, checkpoint, network, pack, twiddles
from harness.wire import features, noise_clip, pb
from safetensors import safe_open
from safetensors.numpy import load_file


@pytest.fixture
def model(bfly, daemon):
    return lambda *words, **options: bfly("model", *words, "--connect", daemon.address, **options)


def assert_holds(path, expected):
    held = load_file(path)
    assert held.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(held[name], values, strict=True)


def test_merge_takes_each_direction_from_its_own_model(model, client, tmp_path):
    (tmp_path / "encoder.safetensors").write_bytes(checkpoint(1, purpose="codec"))
    client.import_model("decoder", checkpoint(2)).ok()
    words = ("encoder.safetensors", "decoder@1", "--name", "codec", "-o", "codec.safetensors")
    stored = json.loads(model("merge", *words, "--json").stdout)
    assert (stored["version"], stored["active"], stored["purpose"]) == (1, True, "codec")
    expected = {
        "encoder.twiddle.packed": twiddles(64, 1),
        "decoder.twiddle.packed": twiddles(64, 2),
    }
    assert_holds(tmp_path / "codec.safetensors", expected)

    assert_serves(client, "codec", 1)
    wanted = features(outputs=[pb.OUTPUT_INVERSE_FFT], model="codec")
    inverse = client.compute(noise_clip(64), wanted, frame_length=64).array()[0]
    expected = np.conj(network(noise_clip(64), twiddles(64, 2)))
    assert np.linalg.norm(inverse - expected) < 1e-6 * np.linalg.norm(expected)


def test_merge_keeps_the_encoders_mask_and_drops_the_decoders(model, tmp_path):
    for seed in 1, 2:
        tensors = {"twiddle.packed": twiddles(4, seed), "freq_mask": np.full(8, seed, np.float32)}
        (tmp_path / f"{seed}.safetensors").write_bytes(pack(tensors))
    model("merge", "1.safetensors", "2.safetensors", "--layout", "scalar", "-o", "out.safetensors")
    expected = as_scalars(twiddles(4, 1), "encoder.") | as_scalars(twiddles(4, 2), "decoder.")
    assert_holds(tmp_path / "out.safetensors", expected | {"freq_mask": np.ones(8, np.float32)})


def test_a_merge_that_fails_stores_nothing(model, client, tmp_path):
    client.import_model("small", checkpoint(1, 32)).ok()
    client.import_model("large", checkpoint(2, 64)).ok()
    targets = ("--name", "codec", "-o", "out.safetensors")
    assert "size 32" in model("merge", "small", "large", *targets, status=1).stderr
    assert "typo" in model("merge", "small", "typo", *targets, status=1).stderr
    assert "--name" in model("merge", "small", "small", status=2).stderr
    assert len(client.list_models()) == 2 and not list(tmp_path.iterdir())


def test_the_scalar_layout_holds_every_value_and_has_the_same_hash(model, client, tmp_path):
    gates = np.random.default_rng(0).uniform(0, 1, (4, 8)).astype(np.float32)
    tensors = {"twiddle.packed": twiddles(16, 1), "gates": gates}
    first = client.import_model("mic", pack(tensors, gate_threshold="0.25")).ok().model
    model("export", "mic", "--layout", "scalar", "-o", "mic.safetensors")

    expected = {f"gate.{s}.{b}": np.array([gate]) for (s, b), gate in np.ndenumerate(gates)}
    assert_holds(tmp_path / "mic.safetensors", expected | as_scalars(twiddles(16, 1)))
    with safe_open(tmp_path / "mic.safetensors", "numpy") as file:
        assert float(file.metadata()["bfly.gate_threshold"]) == 0.25
    again = model("import", "mic.safetensors", "--name", "again", "--json")
    assert json.loads(again.stdout)["hash"] == first.hash
