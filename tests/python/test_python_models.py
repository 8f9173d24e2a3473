"""Models and jobs."""

import hashlib
import os

import bfly
import numpy as np
import pytest
from harness.checkpoints import checkpoint, network, pack, twiddles
from harness.files import same_bits
from harness.programs import Program, bfly_path
from harness.wire import noise_clip


def assert_serves(client, model, seed):
    result = client.fft(noise_clip(64), model=model)
    np.testing.assert_allclose(result, network(noise_clip(64), twiddles(64, seed)), atol=1e-5)
    return result.origin


def test_the_registry(start_daemon, connect, home):
    client = connect(start_daemon())
    (home / "été 2.safetensors").write_bytes(checkpoint(2))
    first = client.import_model(checkpoint(1), name="net")
    second = client.import_model(home / "été 2.safetensors", name="net", activate=False)
    assert assert_serves(client, "net", 1).model_hash == first.hash
    assert assert_serves(client, second, 2).model_version == 2
    assert client.activate_model(second).active and client.rollback_model("net").version == 1
    assert hashlib.blake2b(client.export_model("net"), digest_size=32).hexdigest() == first.hash
    shown = client.show_model(second)
    assert (shown["version"], shown["kernel"], shown["training"]) == (2, "butterfly", None)

    client.pin_model(second)
    with pytest.raises(bfly.ConflictError, match="pinned"):
        client.delete_model(second)
    client.unpin_model(second)
    client.delete_model(second)
    with pytest.raises(bfly.NotFoundError):
        client.fft(noise_clip(64), model=second)

    for number in range(40):  # more than one page
        client.import_model(checkpoint(1), name=f"copy{number}")
    assert len({str(model) for model in client.models()}) == 41
    assert client.models("net") == [first]
    assert client.bypass_model("net").active
    row = noise_clip(64)
    assert abs(client.fft(row, model="net") - client.fft(row)).max() < 1e-5


def test_model_files_are_uploaded_as_often_as_needed(client, home):
    for seed in [*range(20), 0]:  # more than a connection keeps
        (home / "net.safetensors").write_bytes(checkpoint(seed))
        assert_serves(client, home / "net.safetensors", seed)
    with pytest.raises(bfly.InvalidError, match="cannot read"):
        client.fft(noise_clip(64), model="absent.safetensors")


def test_a_pinned_stream_moves_by_its_models_hash(start_daemon, connect):
    here, there = connect(start_daemon()), connect(start_daemon())
    here.import_model(checkpoint(1), name="net")
    there.import_model(checkpoint(2), name="net")
    options = {"rate": 16000, "n_fft": 64, "model": "net"}
    samples = noise_clip(2000)
    stream = here.stream("spectrum", pin_model=True, **options)
    frames = [stream.push(samples[:500])]
    with pytest.raises(bfly.NotFoundError):
        stream.move(there)
    frames.append(stream.push(samples[500:1000]))
    there.import_model(checkpoint(1), name="net", activate=False)
    frames.append(stream.close(samples[stream.move(there) :]))
    assert same_bits(np.concatenate(frames), here.spectrum(samples, **options))


def test_merging_gives_what_the_command_does(start_daemon, connect, home):
    daemon = start_daemon()
    client, command = connect(daemon), Program(bfly_path(), home, dict(os.environ))
    mask = {"freq_mask": np.full(128, 2, np.float32)}
    both = {"twiddle.packed": twiddles(64, 1), "decoder.twiddle.packed": twiddles(64, 2)}
    metadata = {"purpose": "codec", "gate_threshold": "0.25", "training": '{"steps": 1}'}
    client.import_model(pack(both | mask, **metadata), name="both")
    client.import_model(checkpoint(3), name="shared")
    client.import_model(pack(mask), name="mask")
    for pair in [("both", "shared"), ("shared", "both"), ("both", "mask"), ("mask", "shared")]:
        command("model", "merge", *pair, "-o", "want", "--connect", daemon.address)
        merged = client.import_model(client.merge_models(*pair), name="merged", force=True)
        assert client.export_model(merged) == (home / "want").read_bytes()

    client.import_model(pack({"decoder.twiddle.packed": twiddles(64, 2)}), name="inverse")
    with pytest.raises(bfly.InvalidError, match="swapped"):
        client.merge_models("inverse", "mask")
    with pytest.raises(bfly.InvalidError, match="size 8"):
        client.merge_models("both", client.import_model(checkpoint(1, 8), name="small"))
