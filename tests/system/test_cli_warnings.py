"""What is probably not what was meant gets the right result, or a message that names the cause."""

import re

import numpy as np
import pytest
from harness.files import RATE, same_bits, sox, voice, wav

VOICE = voice(20000)
OTHER = voice(20000, seed=1)
FLOATS = (VOICE / 32768).astype("f4")
KALDI = f"mel --preset kaldi --rate {RATE}"
COMMANDS = pytest.mark.parametrize("command", ["mel --preset kaldi", "spectrum", "welch", "peaks"])
BOTH_WAYS = pytest.mark.parametrize("chunk", ["", "--chunk 320"], ids=["clip", "stream"])


def only_warning(extract) -> str:
    (line,) = extract.errors.splitlines()
    assert line.startswith("bfly: warning: ")
    return line


@BOTH_WAYS
@pytest.mark.parametrize("preset", ["kaldi", "whisper"])
@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (VOICE.astype("f4"), "scale of 16-bit integers"),
        (FLOATS / 32768, "twice"),
        (VOICE.astype("i4"), "16-bit values"),
        (VOICE.astype("i4") << 8, "24-bit values"),
    ],
    ids=["loud", "twice", "16-in-32", "24-in-32"],
)
def test_a_wrong_scale_is_named_with_the_setting_that_mends_it(
    extract, samples, cause, preset, chunk
):
    command = f"mel --preset {preset} --rate {RATE} {chunk}"
    extract(samples, command)
    warning = only_warning(extract)
    assert cause in warning
    got = extract(samples, f"{command} --input-scale {warning.split()[-1]}")
    assert not extract.errors
    assert np.allclose(got, extract(VOICE, command), rtol=0, atol=1e-4)


@COMMANDS
def test_every_output_and_container_warns_of_the_scale(extract, command):
    extract(wav(VOICE.astype("f4")), command)
    assert "32768" in only_warning(extract)
    extract(wav(VOICE.astype("f4") * 65536), command)
    assert "32-bit integers" in only_warning(extract)
    extract(VOICE.astype("<i4").tobytes(), f"{command} --raw s32 --rate {RATE}")
    assert "16-bit values" in only_warning(extract)


def test_a_long_file_warns_once_of_each_fault(extract):
    stereo = np.tile(np.stack([VOICE, OTHER], axis=1).astype("i4"), (28, 1))
    extract(wav(stereo))
    assert extract.errors.count("16-bit values") == extract.errors.count("only the first") == 1
    assert extract.errors.count("\n") == 2


def test_the_last_chunk_may_bring_several_warnings(extract):
    stereo = np.stack([VOICE, OTHER], axis=1).astype("i4")[:8000]
    extract(wav(stereo), "mel --preset kaldi --pad-to 4000 --chunk 1000")
    assert all(each in extract.errors for each in ("was cut", "16-bit values", "only the first"))


def test_a_corpus_names_its_doubtful_files_and_its_settings_once(bfly, shared_daemon, tmp_path):
    (tmp_path / "in").mkdir()
    for name, samples in {"good": VOICE, "loud": VOICE.astype("f4")}.items():
        (tmp_path / f"in/{name}.wav").write_bytes(wav(samples))
    flags = ["--preset", "kaldi", "--feature-rate", "8000", "--connect", shared_daemon.address]
    errors = bfly("mel", "in", "-o", "out", *flags).stderr
    assert errors.count("feature-rate was changed") == 1
    assert re.findall(r"(\w+)\.wav: the samples", errors) == ["loud"]


@pytest.mark.parametrize("name", ["quiet.wav", "quiet.flac"])
def test_a_quiet_24_bit_file_is_not_doubted(extract, tmp_path, name):
    quiet = VOICE.astype("<i4") << 8
    got = extract(sox(quiet, tmp_path / name, "-b", 24))
    assert not extract.errors
    assert same_bits(got, extract(quiet, KALDI))


@BOTH_WAYS
@pytest.mark.parametrize(("preset", "rate"), [("kaldi", 8000), ("vocos", 48000)])
def test_a_new_rate_with_the_old_frames_is_told_the_new_ones(extract, preset, rate, chunk):
    command = f"mel --preset {preset} --feature-rate {rate} {chunk}"
    extract(wav(VOICE), command)
    n_fft, win, hop = re.search(
        r"n-fft to (\d+), win to (\d+) and hop to (\d+)", only_warning(extract)
    ).groups()
    assert (n_fft, win, hop) == (("256", "200", "80") if rate == 8000 else ("2048", "2048", "512"))
    got = extract(wav(VOICE), f"{command} --n-fft {n_fft} --win {win} --hop {hop}")
    assert "feature-rate" not in extract.errors
    assert len(got) == len(extract(wav(VOICE), f"mel --preset {preset}"))


@COMMANDS
def test_one_column_is_a_clip(extract, command):
    got = extract(FLOATS[:, None], f"{command} --rate {RATE}")
    assert not extract.errors
    assert same_bits(got, extract(wav(VOICE), command))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("channels", [2, 3])
@COMMANDS
def test_a_few_columns_are_channels(extract, command, channels, order):
    samples = np.stack([VOICE, OTHER, VOICE // 2][:channels], axis=1)
    array = np.array(samples, order=order)
    got = extract(array, f"{command} --rate {RATE}")
    assert f"[20000, {channels}] array were read as channels" in extract.errors
    assert same_bits(got, extract(wav(samples), command))
    got = extract(array, f"{command} --rate {RATE} --channel 1")
    assert not extract.errors
    assert same_bits(got, extract(wav(OTHER), command))


@pytest.mark.parametrize(
    ("command", "repeats"),
    [("mel --preset kaldi", 1), ("spectrum --n-fft 512", 1), ("spectrum", 7)],
)
def test_one_row_that_cannot_be_a_frame_is_a_clip(extract, command, repeats):
    samples = np.tile(VOICE, repeats)
    got = extract(samples[None], f"{command} --rate {RATE}")
    assert not extract.errors
    assert same_bits(got, extract(wav(samples), command))
    assert "give --rate" in extract.refusal(samples[None], command, status=2)


@pytest.mark.parametrize("shape", [(1, 16384), (2, 10000), (5000, 4)])
def test_rows_that_may_be_frames_stay_frames_with_a_warning(extract, shape):
    rows = FLOATS[: np.prod(shape)].reshape(shape)
    got = extract(rows, f"spectrum --rate {RATE}")
    assert "ready-made frame" in only_warning(extract)
    want = np.abs(np.fft.rfft(rows * np.hanning(shape[1] + 1)[:-1])) ** 2
    assert np.linalg.norm(got - want) < 1e-5 * np.linalg.norm(want)
    assert same_bits(extract(rows, f"spectrum --n-fft {shape[1]}"), got)
    assert not extract.errors


def test_one_long_row_with_a_rate_is_a_clip(extract):
    got = extract(VOICE[None], f"spectrum --rate {RATE}")
    assert not extract.errors and same_bits(got, extract(wav(VOICE), "spectrum"))


def test_24_bit_audio_that_is_nearly_silent_is_not_doubted(extract):
    extract(wav((VOICE // 1000 / 2**23).astype("<f4")))
    assert not extract.errors


def test_one_usual_frame_stays_a_frame(extract):
    assert same_bits(extract(FLOATS[None, :400], KALDI), extract(wav(VOICE[:400])))
    assert extract(FLOATS[None, :2048], "spectrum").shape == (1, 1025)
    assert not extract.errors


def test_rows_of_channels_are_named_for_mel(extract):
    assert "[samples, channels]" in extract.refusal(np.stack([VOICE, OTHER]), KALDI)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("command", ["welch", "peaks"])
def test_long_rows_are_clips_for_welch(extract, command, count):
    got = extract(np.stack([VOICE, OTHER][:count]), f"{command} --rate {RATE}")
    assert not extract.errors
    want = [extract(wav(each), command) for each in [VOICE, OTHER][:count]]
    assert same_bits(got, np.stack(want))


def checked(bflyd, tmp_path, line: str, status: int = 0) -> str:
    (tmp_path / "bflyd.conf").write_text(line + "\n")
    done = bflyd("--config", "bflyd.conf", "--check-config", status=status)
    return done.stderr if status else done.stdout


@pytest.mark.parametrize("path", ["$HOME/models", "a$b", "~x"])
def test_a_folder_that_the_release_made_under_such_a_name_is_kept(bflyd, tmp_path, path):
    (tmp_path / path).mkdir(parents=True)
    (tmp_path / "bflyd.conf").write_text(f"state_dir = {path}\n")
    result = bflyd("--config", tmp_path / "bflyd.conf", "--check-config")
    assert str(tmp_path / path) in result.stdout and "that very name" in result.stderr


@pytest.mark.parametrize("word", ["~", "$HOME", "${HOME}"])
def test_the_daemons_home_is_found_in_every_path(bfly, bflyd, tmp_path, home, word):
    bflyd.env["HOME"] = str(home)
    bfly("keygen", "-o", home / "a.key")
    lines = (
        f'state_dir = "{word}/models"\nlisten = unix:{word}/a.sock\nlisten = {word}/b.sock\n'
        f"key = {word}/a.key"
    )
    shown = checked(bflyd, tmp_path, lines)
    assert f'state_dir = "{home}/models"' in shown and "# key: 1 serve" in shown
    assert f"listen = unix:{home}/a.sock\nlisten = unix:{home}/b.sock" in shown
    assert re.search(f'state_dir = "{home}/?"', checked(bflyd, tmp_path, f"state_dir = {word}"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("state_dir = $NOWHERE/models", "$NOWHERE is not set"),
        ("listen = unix:/run/${NOWHERE}.sock", "$NOWHERE is not set"),
        ("metrics_listen = tcp:$NOWHERE:9400", "$NOWHERE is not set"),
        ("state_dir = ${HOME/models", "${NAME}"),
        ("state_dir = ~nobody/models", "own home"),
    ],
)
def test_what_cannot_be_expanded_is_named(bflyd, tmp_path, line, cause):
    errors = checked(bflyd, tmp_path, line, status=1)
    assert "bflyd.conf:1: " in errors and cause in errors


def test_a_dollar_that_is_meant_stays(bflyd, tmp_path):
    shown = checked(bflyd, tmp_path, "state_dir = '/srv/$HOME'\nlisten = /run/a$.sock")
    assert "state_dir = '/srv/$HOME'" in shown and "unix:/run/a$.sock" in shown
    assert checked(bflyd, tmp_path, shown) == shown
    assert "/srv/$HOME" in bflyd("--check-config", "--state-dir", "/srv/$HOME").stdout
