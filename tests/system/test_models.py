"""The registry: what it takes, refuses, keeps and gives back."""

import hashlib
import json

import numpy as np
import pytest
import safetensors.numpy
from harness.checkpoints import as_scalars, assert_serves, checkpoint, pack, transform, twiddles
from harness.wire import features, noise_clip, pb


def change(client, action, model):
    return client.call(**{f"{action}_model": {"model": model}})


def numbers(client, name="mic"):
    return [each.version for each in client.list_models(name)]


def import_seeds(client, *seeds, **flags):
    return [client.import_model("mic", checkpoint(seed), **flags).ok().model for seed in seeds]


def with_header_size(data, size):
    """Pads the JSON header with spaces."""
    end = 8 + int.from_bytes(data[:8], "little")
    return size.to_bytes(8, "little") + data[8:end].ljust(size) + data[end:]


def bad_checkpoints():
    good, weights = checkpoint(2), twiddles(64, 2)
    spoilt = weights.copy()
    spoilt[2, 5, 0] = np.nan
    partial = as_scalars(weights)
    del partial["twiddle.s3.b17.im"]
    return [
        (b"", "empty"),
        (pack({}), "no tensors"),
        (b"PK\3\4" + bytes(100), "not a safetensors file"),
        (good[:40], "truncated: it ends at offset 40"),
        (good[:-1], '"twiddle.packed": it ends at data offset 1536'),
        (good + b"\n", "data offset 1536"),
        (good[:8] + b"{," + good[10:], "not valid JSON at offset 10"),
        (pack({"twiddle.packed": spoilt}), '"twiddle.packed" has nan'),
        (pack({"twiddle.packed": weights[:5]}), '"twiddle.packed" has shape [5,32,2]'),
        (pack({"twiddle.packed": weights.astype(np.float64)}), '"twiddle.packed": dtype F64'),
        (pack({"twiddle.packed": weights, "freq_mask": np.ones(64, np.float32)}), "freq_mask"),
        (pack({"twiddle.packed": weights, "bias\x1b[2J": weights}), 'unknown tensor "bias?[2J"'),
        (pack(partial), '"twiddle.s3.b17.im" is missing'),
    ]


def test_a_bad_checkpoint_is_refused_and_the_active_version_stays(daemon, client):
    import_seeds(client, 1)
    for data, cause in bad_checkpoints():
        client.import_model("mic", data).expect(pb.STATUS_INVALID, cause)
    client.import_model("mic", checkpoint(2, format="3")).expect(pb.STATUS_UNSUPPORTED, "format 3")
    assert assert_serves(client, "mic", seed=1).model_version == 1
    assert numbers(client) == [1]
    assert len(list((daemon.state_dir / "checkpoints").iterdir())) == 1


def test_the_daemon_parses_headers_up_to_its_limit(client):
    limit = 4 << 20
    oversized = with_header_size(checkpoint(1), limit + 1)
    client.import_model("mic", oversized).expect(pb.STATUS_TOO_LARGE, str(limit))
    client.import_model("mic", with_header_size(checkpoint(1), limit)).ok()


def test_a_name_cannot_reach_outside_the_state_directory(daemon, client):
    around = daemon.state_dir.parent
    before = set(around.rglob("*"))
    names = ["", ".", "..", "../mic", f"{around}/mic", "a/b", "a\\b", "-x", "a b", "é", "x" * 65]
    for name in [*names, "mic'; DROP TABLE versions; --", "mic\nforged"]:
        client.import_model(name, checkpoint(1)).expect(pb.STATUS_INVALID, "not a model name")
        for action in ("show", "export", "activate", "rollback", "pin", "delete"):
            change(client, action, name).expect(pb.STATUS_INVALID, "not a model name")
    assert set(around.rglob("*")) == before
    for name in ("catalog.sqlite", "lock", "a..b", "x" * 64):
        client.import_model(name, checkpoint(1)).ok()
        assert_serves(client, name, seed=1)


def test_the_hash_is_that_of_the_packed_form_whatever_was_sent(client):
    weights = twiddles(64, 1).astype(np.float16)
    forms = [
        pack({"twiddle.packed": weights}),
        pack({"twiddle.packed": weights.astype(np.float32)}),
        safetensors.numpy.save(as_scalars(weights), {"format": "pt"}),
    ]
    (digest,) = {client.import_model("mic", form).ok().model.hash for form in forms}
    exported = change(client, "export", f"mic@{digest[:12]}").ok().payload
    assert hashlib.blake2b(exported, digest_size=32).hexdigest() == digest


def test_python_reads_both_layouts(bfly, tmp_path):
    random = np.random.default_rng(1)
    gates = random.uniform(0, 1, (4, 8)).astype(np.float32)
    unsplit = {
        "gate_modes": random.integers(-1, 2, (4, 8)).astype(np.float32),
        "freq_mask": random.uniform(0, 2, 32).astype(np.float32),
    }
    packed = unsplit | {"gates": gates, "encoder.twiddle.packed": twiddles(16, 1)}
    scalar = unsplit | as_scalars(twiddles(16, 1), "encoder.")
    scalar |= {f"gate.{s}.{b}": np.array([value]) for (s, b), value in np.ndenumerate(gates)}
    (tmp_path / "in.safetensors").write_bytes(pack(packed, gate_threshold="0.25"))
    bfly("model", "import", "in.safetensors", "--name", "mic")

    for layout, expected in ("packed", packed), ("scalar", scalar):
        path = tmp_path / f"{layout}.safetensors"
        bfly("model", "export", "mic", "--layout", layout, "-o", path)
        with safetensors.safe_open(path, "numpy") as file:
            assert file.metadata() == {"bfly.format": "1", "bfly.gate_threshold": "0.25"}
        tensors = safetensors.numpy.load_file(path)
        assert tensors.keys() == expected.keys()
        assert all(np.array_equal(tensors[name], expected[name]) for name in expected)


def test_a_scalar_file_past_the_daemons_limit_is_packed_by_the_command(
    bfly, daemon, client, tmp_path
):
    data = pack(as_scalars(twiddles(8192, 1)))
    client.import_model("big", data).expect(pb.STATUS_TOO_LARGE)
    (tmp_path / "big.safetensors").write_bytes(data)
    bfly("model", "import", "big.safetensors", "--name", "big", "--connect", daemon.address)
    assert_serves(client, "big", seed=1, n_fft=8192)


def test_a_name_is_bound_to_its_size_front_end_and_purpose(client):
    def front_end(preset):
        return client.call(describe={"features": features(preset)}).ok().description.settings

    bound = {"n_fft": 512, "purpose": "calibrate", "front_end": front_end("kaldi")}
    client.import_model("mic", checkpoint(1, **bound)).ok()
    for difference, cause in [
        ({"n_fft": 256, "front_end": ""}, "size 256"),
        ({"purpose": "prune"}, "prune"),
        ({"front_end": front_end("icefall")}, "front end"),
    ]:
        other = checkpoint(2, **(bound | difference))
        client.import_model("mic", other).expect(pb.STATUS_CONFLICT, cause)
        client.import_model("mic", other, force=True, no_activate=True).ok()
    clip = noise_clip()
    assert np.array_equal(client.mel(clip, "", model="mic"), client.mel(clip, model="mic@1"))


def test_show_gives_the_training_record(client):
    record = {"steps": 500, "input": "café/"}
    client.import_model("mic", checkpoint(1, training=json.dumps(record))).ok()
    answer = change(client, "show", "mic").ok()
    assert json.loads(answer.payload) == record
    assert answer.model_report.kernel == "butterfly"
    assert answer.model_report.forward_error > 0.5


def test_rollbacks_walk_back_through_what_was_active(client):
    import_seeds(client, 1, 2)
    import_seeds(client, 3, no_activate=True)
    import_seeds(client, 4)
    change(client, "activate", "mic@1").ok()
    for version in 4, 2, 1:
        assert change(client, "rollback", "mic").ok().model.version == version
        assert assert_serves(client, "mic", seed=version).model_version == version
    change(client, "rollback", "mic").expect(pb.STATUS_CONFLICT, "roll back")
    assert_serves(client, "mic@3", seed=3)


def test_a_deleted_version_is_gone_and_its_number_with_it(daemon, client):
    import_seeds(client, 1, 2)
    assert_serves(client, "mic@1", seed=1)
    change(client, "delete", "mic@2").expect(pb.STATUS_CONFLICT, "active")
    change(client, "delete", "mic@1").ok()
    transform(client, "mic@1").expect(pb.STATUS_NOT_FOUND, "no version 1")
    change(client, "delete", "mic").ok()
    transform(client, "mic").expect(pb.STATUS_NOT_FOUND, "mic")
    assert not list((daemon.state_dir / "checkpoints").iterdir())
    assert import_seeds(client, 5)[0].version == 3


def test_the_bound_on_versions_spares_the_active_pinned_and_used(start_daemon):
    client = start_daemon(kept_versions=2).connect()
    import_seeds(client, 1, 2)
    change(client, "pin", "mic@1").ok()
    wanted = features(outputs=[pb.OUTPUT_SPECTRUM], model="mic")
    client.open_stream(1, wanted, pin_model=True).ok()
    import_seeds(client, 3, 4, 5)
    import_seeds(client, 6, 7, 8, no_activate=True)
    assert numbers(client) == [1, 2, 4, 5, 8]  # a rollback would reach 4

    assert client.push(1, noise_clip(256), close=True).ok().origin.model_version == 2
    change(client, "unpin", "mic@1").ok()
    import_seeds(client, 9)
    assert numbers(client) == [5, 9]


def test_a_long_list_comes_in_pages(client):
    names = sorted(f"mic-{number}" for number in range(70))
    for name in names:
        client.import_model(name, checkpoint(1, n_fft=4)).ok()
    assert [each.name for each in client.list_models()] == names


@pytest.mark.parametrize("victim", [1, 2])
def test_a_damaged_file_disables_its_version_alone(start_daemon, victim):
    first = start_daemon()
    stored = import_seeds(first.connect(), 1, 2)
    first.stop()
    path = first.state_dir / "checkpoints" / f"{stored[victim - 1].hash}.safetensors"
    data = bytearray(path.read_bytes())
    data[-4] ^= 1
    path.write_bytes(data)

    daemon = start_daemon(state_dir=first.state_dir)
    client, survivor = daemon.connect(), 3 - victim
    transform(client, f"mic@{victim}").expect(pb.STATUS_CORRUPT, f"mic@{victim}")
    change(client, "activate", f"mic@{victim}").expect(pb.STATUS_CORRUPT, "hash")
    daemon.log.wait(f"mic@{victim} is disabled")
    assert [each.version for each in client.list_models() if each.disabled] == [victim]
    change(client, "activate", f"mic@{survivor}").ok()
    assert_serves(client, "mic", seed=survivor)

    import_seeds(client, victim, no_activate=True)
    assert_serves(client, f"mic@{victim}", seed=victim)
