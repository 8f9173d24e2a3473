"""Hot swaps under load: no request fails, and each is computed wholly by the version it names."""

import itertools
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness.checkpoints import checkpoint, pack
from harness.jobs import eventually
from harness.programs import TIMEOUT
from harness.wire import compute_body, features, noise_clip, pb

pytestmark = pytest.mark.usefixtures("loops")

SWAPS = 1000
SETTINGS = "n-fft=64 win=64 hop=32 n-mels=8"  # small, so that sanitizers can keep up
WANTED = features("kaldi", settings=SETTINGS, model="mic")

# Two need the butterfly kernel and one the exact kernel.
CHECKPOINTS = [
    checkpoint(1),
    checkpoint(2),
    pack({"freq_mask": np.linspace(0.5, 2, 128, dtype=np.float32)}),
]


def results_by_hash(client, clip):
    """What each checkpoint gives on a quiet daemon, without going through the registry."""
    hashes = [client.call(data, upload_model={}).ok().model.hash for data in CHECKPOINTS]
    return {digest: client.mel(clip, settings=SETTINGS, model=f"@{digest}") for digest in hashes}


def request_until(stop, client, clip):
    """Keeps two requests in flight. Returns the (version, hash) of every reply."""
    expected, body, seen = results_by_hash(client, clip), compute_body(clip, WANTED), set()
    client.send(clip.tobytes(), compute=body)
    while not stop.is_set():
        client.send(clip.tobytes(), compute=body)
        answer = client.receive().ok()
        origin = answer.result.origin
        assert np.array_equal(answer.array(), expected[origin.model_hash])
        seen.add((origin.model_version, origin.model_hash))
    client.receive().ok()
    return seen


def stream_until(stop, client, clip):
    """The same for streams, which change version between chunks."""
    expected, seen = results_by_hash(client, clip), set()
    while not stop.is_set():
        client.open_stream(1, WANTED).ok()
        for piece in np.array_split(clip, 8):
            chunk = client.push(1, piece).ok()
            rows = slice(chunk.first_frame, chunk.first_frame + chunk.frame_count)
            assert np.array_equal(chunk.frames, expected[chunk.origin.model_hash][rows])
            seen.add((chunk.origin.model_version, chunk.origin.model_hash))
        client.push(1, clip[:0], close=True).ok()
    return seen


def swap_repeatedly(client, count):
    """By import, rollback and activation in turn. Returns the (version, hash) of each."""
    activated, sources, clip = [], itertools.cycle(CHECKPOINTS), noise_clip(64)
    for step in range(count):
        if step % 4 < 2:
            answer = client.import_model("mic", next(sources))
        elif step % 4 == 2:
            answer = client.call(rollback_model={"model": "mic"})
        else:
            answer = client.call(activate_model={"model": f"mic@{activated[-2][0]}"})
        activated.append((answer.ok().model.version, answer.model.hash))
        # An acknowledged swap has happened.
        assert client.compute(clip, WANTED).ok().result.origin.model_version == activated[-1][0]
    return activated


@pytest.fixture
def state_in_memory() -> Iterator[str]:
    """On a disk, a swap mostly waits for its syncs, while the load runs on with nothing to race."""
    with tempfile.TemporaryDirectory(prefix="bfly-", dir="/dev/shm") as folder:
        yield folder


def test_a_thousand_swaps_under_load(device, state_in_memory, start_daemon):
    daemon = start_daemon(
        state_dir=state_in_memory, kept_versions=4, workers=3, max_batch_frames=32
    )
    admin = daemon.connect()
    start = swap_repeatedly(admin, 4)
    before = admin.report()

    # The longest clip is cut into slices, which a swap can fall between.
    loads = [(request_until, 100), (request_until, 700), (request_until, 4000)]
    loads.append((stream_until, 1000))
    stop, clients = threading.Event(), [daemon.connect() for _ in loads]
    with ThreadPoolExecutor(len(loads)) as threads:
        runs = [
            threads.submit(load, stop, client, noise_clip(length))
            for (load, length), client in zip(loads, clients, strict=True)
        ]
        try:
            activated = swap_repeatedly(admin, SWAPS)
        finally:
            stop.set()
        for run in runs:
            seen = run.result(TIMEOUT)
            assert seen <= {*start, *activated}
            assert len({digest for _, digest in seen}) == len(CHECKPOINTS)

    for client in clients:
        client.close()
    # Asked on a connection of its own, the report would leave that one's memory to be freed later.
    eventually(lambda: admin.report().connections == 1)
    swap_repeatedly(admin, 4)  # ends on the same checkpoint as it did before
    after = admin.report()
    assert (after.memory_used, after.plans) == (before.memory_used, before.plans)
    assert sum(after.requests) == after.requests[pb.STATUS_OK]
    assert len(admin.list_models()) == 4


def test_a_stream_follows_its_name_unless_it_is_tied_to_a_version(client):
    clip = noise_clip(640)
    first = client.import_model("mic", CHECKPOINTS[0]).ok().model
    client.open_stream(1, WANTED).ok()
    client.open_stream(2, WANTED, pin_model=True).ok()
    client.open_stream(3, WANTED | {"model": "mic@1"}).ok()
    client.open_stream(4, WANTED | {"model": f"mic@{first.hash}"}).ok()

    def versions():
        chunks = client.receive_push(client.send_push([(n, clip, {}) for n in (1, 2, 3, 4)]))
        return [chunk.ok().origin.model_version for chunk in chunks]

    assert versions() == [1, 1, 1, 1]
    client.import_model("mic", CHECKPOINTS[1]).ok()
    assert versions() == [2, 1, 1, 1]
    client.call(rollback_model={"model": "mic"}).ok()
    assert versions() == [1, 1, 1, 1]


def test_a_version_with_another_width_does_not_reach_a_stream(client):
    def front_end(mels):
        return f"feature-rate=16000 n-fft=64 hop=32 n-mels={mels}"

    client.import_model("mic", checkpoint(1, front_end=front_end(8))).ok()
    client.open_stream(1, features(model="mic")).ok()
    client.import_model("mic", checkpoint(2, front_end=front_end(9)), force=True).ok()
    chunk = client.push(1, noise_clip(640)).ok()
    assert (chunk.origin.model_version, chunk.frames.shape[1]) == (1, 8)
    assert client.mel(noise_clip(640), "", model="mic").shape[1] == 9


def test_a_stream_follows_its_front_end_however_that_is_written(client):
    brief = "feature-rate=16000 n-fft=64 hop=32 n-mels=8"
    client.import_model("mic", checkpoint(0, front_end=brief)).ok()
    in_full = client.open_stream(1, features(model="mic")).ok().description.settings
    reordered = " ".join(reversed(brief.split()))
    respelt = "feature_rate=16e3 n_fft=64 hop=32 n_mels=8 fmax=8000"
    for seed, text in enumerate([in_full, reordered, respelt], 1):
        swapped = client.import_model("mic", checkpoint(seed, front_end=text)).ok().model
        client.mel(noise_clip(640), "", model="mic")  # waits for the new version's plan
        assert client.push(1, noise_clip(640)).ok().origin.model_version == swapped.version

    client.import_model("mic", checkpoint(9, front_end=f"{brief} fmin=20"), force=True).ok()
    client.mel(noise_clip(640), "", model="mic", settings="fmin=0")  # the plan that it would take
    assert client.push(1, noise_clip(640)).ok().origin.model_version == swapped.version


def test_a_stream_outlives_the_deletion_of_its_model(client):
    clip = noise_clip()
    client.import_model("mic", CHECKPOINTS[0]).ok()
    expected = client.compute(clip, WANTED).array()
    client.open_stream(1, WANTED).ok()
    first = client.push(1, clip[:8000]).ok()
    client.call(delete_model={"model": "mic"}).ok()
    second = client.push(1, clip[8000:], close=True).ok()
    assert np.array_equal(np.concatenate([first.frames, second.frames]), expected)


def test_a_forced_swap_to_another_size_leaves_open_streams_on_their_version(client):
    clip = noise_clip()
    client.import_model("mic", CHECKPOINTS[0]).ok()
    expected = client.compute(clip, WANTED).array()
    client.open_stream(1, WANTED).ok()
    client.import_model("mic", checkpoint(1, n_fft=128), force=True).ok()
    client.compute(clip, WANTED).expect(pb.STATUS_INVALID, "128")
    chunk = client.push(1, clip, close=True).ok()
    assert chunk.origin.model_version == 1
    assert np.array_equal(chunk.frames, expected)


def test_a_client_that_vanishes_during_swaps_holds_up_no_other(daemon, client):
    client.import_model("mic", CHECKPOINTS[0]).ok()
    with daemon.connect() as vanishing:
        for data in CHECKPOINTS:
            vanishing.send(data, import_model={"name": "mic"})
        vanishing.receive().ok()
    newest = client.import_model("mic", CHECKPOINTS[1]).ok().model
    assert [each.version for each in client.list_models() if each.active] == [newest.version]
    assert client.compute(noise_clip(), WANTED).ok().result.origin.model_version == newest.version
