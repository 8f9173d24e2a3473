"""The command line itself, finding a daemon, and the commands that read no audio."""

import json
import re
import shlex
import socket
import threading

import numpy as np
import pytest
from harness.checkpoints import pack
from harness.files import voice, wav

MEL = ("mel", "-", "--preset", "whisper", "-o", "out.npy")


def test_every_command_has_help_with_an_example_that_parses(bfly):
    listing = bfly("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    names = re.findall(r"^  (\w+(?: \w+)?)  ", listing, re.MULTILINE)
    assert {"mel", "model import", "load"} < set(names)
    for name in names:
        text = bfly(*name.split(), "--help").stdout
        example = shlex.split(re.search(r"Example:\n.*?bfly (.*)", text)[1])
        assert bfly(*example, "--help").stdout == text
    assert "--n-mels" in bfly("help", "mel").stdout
    assert "--n-mels" not in bfly("welch", "-h").stdout
    assert re.fullmatch(r"bfly \d+\.\d+\.\d+\n", bfly("--version").stdout)


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("", "Commands:"),
        ("model", "model rollback"),
        ("spectrom a.wav", "did you mean spectrum?"),
        ("model improt a", "did you mean import?"),
        ("mel a.wav --n_mels 8", "did you mean --n-mels?"),
        ("mel a.wav --preset whisper", "needs -o"),
        ("mel a.wav -o a.npy", "needs --preset"),
        ("mel a.wav -o --preset whisper", "needs a value"),
        ("fft a.npy b.npy -o c.npy", "'b.npy' is one argument too many"),
        ("mel a.wav b.wav --preset kaldi -o a.npy", "-o DIRECTORY --format npy"),
        ("mel -o a.npy", "missing"),
        ("mel a.wav --n-fft many", "n-fft"),
        ("mel a.wav --chunk 0", "--chunk must be"),
        ("mel a.wav -j0", "--jobs must be"),
        ("mel a.wav -output a.npy", "long flags start with --"),
        ("mel a.wav --raw s17", "s16|"),
        ("welch a.wav --n-mels 8", "does not take --n-mels"),
        ("presets wisper", "did you mean whisper?"),
        ("status --connect nowhere", "--connect"),
    ],
)
def test_wrong_usage(bfly, words, hint):
    result = bfly(*words.split(), status=2)
    assert hint in result.stderr and not result.stdout


def test_flags_go_anywhere_and_reach_the_daemon(bfly, shared_daemon, tmp_path):
    before = ("--n-mels=40", "--connect", shared_daemon.address, "--fmax", "-400")
    bfly(*before, *MEL, "--no-drop-last", input=wav(voice(1600)))
    assert np.load(tmp_path / "out.npy").shape == (11, 40)


def test_presets_and_filters(bfly, shared_daemon, tmp_path):
    presets = {each["name"]: each for each in json.loads(bfly("presets", "--json").stdout)}
    assert presets["whisper"]["settings"]["n-fft"] == 400
    assert all(name in bfly("presets").stdout for name in ("whisper", "vocos", "scipy"))
    aimed = ("--connect", shared_daemon.address)
    summary = json.loads(bfly(*MEL, *aimed, "--json", input=wav(voice())).stdout)
    assert summary["origin"]["settings_hash"] == presets["whisper"]["settings_hash"]

    bfly("filters", "--preset", "torchaudio", "--n-mels", 20, "-o", "filters.npy", *aimed)
    edges = 700 * np.expm1(np.linspace(0, np.log1p(8000 / 700), 22))
    want = [np.interp(np.arange(201) * 40, edges[i : i + 3], [0, 1, 0]) for i in range(20)]
    assert np.allclose(np.load(tmp_path / "filters.npy"), want, atol=1e-5)
    assert len(bfly("filters", "--preset", "whisper", *aimed).stdout.splitlines()) == 81


def test_the_users_daemon_is_found_and_else_a_private_one_started(bfly, start_daemon, home):
    assert "no daemon" in bfly("status", status=1).stderr
    bfly(*MEL, input=wav(voice()))
    (home / "run/bfly").mkdir()
    start_daemon(listen=f"unix:{home}/run/bfly/bfly.sock")
    bfly(*MEL, input=wav(voice()))
    bfly(*MEL, "--private", input=wav(voice()))
    report = json.loads(bfly("status", "--json").stdout)
    assert report["devices"][0]["frames"] == 50 and report["compute_ms"]["p99"] > 0
    assert "is ready" in bfly("status").stdout
    assert "configuration" in bfly("reload").stdout


def test_a_private_daemon_does_not_pose_as_its_callers_service(bfly, home, tmp_path):
    (tmp_path / "mask").write_bytes(pack({"freq_mask": np.ones(8, np.float32)}))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as manager:
        manager.bind(str(home / "notify"))
        service = {"NOTIFY_SOCKET": str(home / "notify"), "STATE_DIRECTORY": str(home / "theirs")}
        bfly("model", "import", "mask", "--name", "mask", "--private", env=service)
        with pytest.raises(BlockingIOError):
            manager.recv(100)
    assert (home / "state/bfly/catalog.sqlite").exists() and not (home / "theirs").exists()

    shown = bfly("model", "show", "mask", "--private").stdout
    assert "exact" in shown and "butterflies" not in shown


def test_a_named_daemon_has_no_stand_in(bfly, home):
    gone = {"BFLY_CONNECT": f"unix:{home}/gone.sock"}
    assert b"gone.sock" in bfly(*MEL, input=wav(voice()), env=gone, status=1).stderr
    missing = {"BFLYD": f"{home}/bflyd"}
    assert "BFLYD" in bfly("model", "list", "--private", env=missing, status=1).stderr


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"", "not answered"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "BFLY"),
        (b"BFLY\1\0\0\0" + b"\xff" * 8, "limit"),
        (b"BFLY\1\0\2\0" + bytes(8) + b"\x08\x07", "never made"),
        (b"BFLY\1\0\2\0" + bytes(8) + b"\x08\x01", "does not fit"),
    ],
)
def test_something_else_on_the_socket(bfly, home, answer, cause):
    def serve():
        with listener.accept()[0] as connection:
            connection.sendall(answer)
            while connection.recv(4096):
                pass

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(home / "other.sock"))
        listener.listen()
        server = threading.Thread(target=serve, daemon=True)
        server.start()
        timeout = () if answer else ("--timeout", 0.1)
        assert cause in bfly("status", "--connect", home / "other.sock", *timeout, status=1).stderr
        server.join()


def test_keys(bfly, start_daemon, tmp_path):
    for name in ("good.key", "other.key"):
        bfly("keygen", "-o", name)
    key = tmp_path / "good.key"
    text = key.read_text()
    assert re.fullmatch(r"serve:[0-9a-f]{64}\n", text) and key.stat().st_mode & 0o777 == 0o600
    assert "exists" in bfly("keygen", "--role", "admin", "-o", key, status=1).stderr
    assert key.read_text() == text

    daemon = start_daemon(tcp=True, key=key)
    remote = ("--connect", daemon.tcp_address)
    data = wav(voice(200000))  # Many records, each way.
    bfly(*MEL, "--connect", daemon.address, input=data)
    want = (tmp_path / "out.npy").read_bytes()
    for chunk in ((), ("--chunk", 333)):
        bfly(*MEL, *remote, "--key", key, *chunk, input=data)
        assert (tmp_path / "out.npy").read_bytes() == want
    assert "key" in bfly("status", *remote, "--key", "other.key", status=1).stderr
    assert "key" in bfly("status", *remote, status=1).stderr
    assert "admin" in bfly("reload", *remote, "--key", key, status=1).stderr


def mask_model(gain):
    header = json.dumps({"freq_mask": {"dtype": "F32", "shape": [16], "data_offsets": [0, 64]}})
    return len(header).to_bytes(8, "little") + header.encode() + np.full(16, gain, "<f4").tobytes()


def test_models_through_private_daemons(bfly, home, tmp_path):
    def gain_of(model):
        bfly("fft", "rows.npy", "--model", model, "-o", "out.npy", "--private")
        return np.load(tmp_path / "out.npy")[0, 0]

    def model(*words, **options):
        return bfly("model", *words, "--private", **options)

    np.save(tmp_path / "rows.npy", np.eye(8))
    for gain in (2, 3):
        (tmp_path / f"{gain}.safetensors").write_bytes(mask_model(gain))
        assert str(home / "state") in model("import", f"{gain}.safetensors", "--name", "m").stderr
    assert [gain_of(name) for name in ("m", "m@1", "2.safetensors")] == [3, 2, 2]
    assert "m@1" in model("rollback", "m").stdout and gain_of("m") == 2
    model("export", "m@2", "-o", "back.safetensors")
    assert gain_of("back.safetensors") == 3
    model("pin", "m@2")
    versions = json.loads(model("list", "--json").stdout)
    assert [(v["active"], v["pinned"]) for v in versions] == [(True, False), (False, True)]
    assert "exact" in model("show", "m").stdout
    model("unpin", "m@2")
    model("delete", "m@2")
    assert len(model("list").stdout.splitlines()) == 2
    (tmp_path / "cut.safetensors").write_bytes(mask_model(1)[:-1])
    assert "cut.safetensors" in model("import", "cut.safetensors", "--name", "m", status=1).stderr


@pytest.mark.parametrize(
    ("words", "count"),
    [
        ("--streams 25 --connections 3 --per-push 4 --wire mulaw --wire-rate 8000", 250),
        ("--clips 50 --clip-seconds 0.5 --connections 2 --preset whisper", 10),
        ("--streams 3 --flat-out", None),
    ],
)
def test_load_counts_what_the_daemon_did(bfly, daemon, words, count):
    flags = ("--duration", 0.2, "--json", "--connect", daemon.address)
    result = json.loads(bfly("load", *words.split(), *flags).stdout)
    assert result["ok"] == result["sent"] > 0 and not result["refused"]
    assert count in (None, result["sent"] + result["unsent"])
    assert 0 < result["latency_ms"]["p50"] <= result["latency_ms"]["p99.9"]
    frames = daemon.connect().report().devices[0].frames
    assert result["frames_per_second"] * result["seconds"] == pytest.approx(frames)


def test_load_sees_a_backlog(bfly, daemon):
    words = ("load", "--clips", 1e6, "--clip-seconds", 0.1, "--duration", 0.1)
    assert "backlog     grew" in bfly(*words, "--connect", daemon.address).stdout
