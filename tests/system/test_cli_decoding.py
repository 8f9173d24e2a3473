"""Compressed audio gives the samples that ffmpeg decodes, and what is wrong with a file is said."""

import json
import socket
import struct
import subprocess

import numpy as np
import pytest
from harness.files import RATE, same_bits, sox, voice, wav

VOICE = voice(3 * RATE + 123)
STEREO = np.stack([VOICE, voice(len(VOICE), seed=1) // 2], axis=1)
# Every sample counts towards it, and its shape is their number to within 16.
SAMPLES = "spectrum --n-fft 32 --hop 16 --kind complex"
VIDEO = "-f lavfi -i testsrc=d=4:s=32x32:r=25"


@pytest.fixture
def ffmpeg(tmp_path):
    """Runs it in a folder that has mono.wav and stereo.wav. The last word names the result."""
    (tmp_path / "mono.wav").write_bytes(wav(VOICE))
    (tmp_path / "stereo.wav").write_bytes(wav(STEREO))

    def run(words, given=b""):
        command = ["ffmpeg", "-v", "fatal", "-y", *words.split()]
        done = subprocess.run(command, cwd=tmp_path, input=given, stdout=subprocess.PIPE)
        assert done.returncode == 0
        return done.stdout or (tmp_path / command[-1]).read_bytes()

    return run


@pytest.fixture
def as_ffmpeg(extract, ffmpeg):
    """Requires ffmpeg's samples of a file, and returns the messages."""

    def check(data, words=SAMPLES, piped=False):
        got, errors = extract(data, words, piped), extract.errors
        want = extract(ffmpeg("-i input -c:a pcm_f32le -f wav -"), words)
        assert len(want) > 100 and same_bits(got, want)
        return errors

    return check


# How to make each, and whether it is good up to a cut.
KINDS = {
    "m4a": ("-i stereo.wav a.m4a", False),
    "m4a-index-first": ("-i mono.wav -movflags faststart a.m4a", False),
    "mp4-fragments": ("-i mono.wav -movflags empty_moov -frag_duration 500000 a.mp4", False),
    "mp4-video": (f"{VIDEO} -i stereo.wav -c:v mpeg4 a.mp4", False),
    "alac": ("-i stereo.wav -c:a alac -sample_fmt s32p a.m4a", False),
    "wma": ("-i stereo.wav a.wma", False),
    "wavpack": ("-i stereo.wav a.wv", False),
    "flac-piped": ("-i stereo.wav -f flac -", False),
    "g722-in-wav": ("-i mono.wav -c:a g722 a.wav", False),
    "g726-in-wav": ("-i mono.wav -ar 8000 -c:a g726 a.wav", False),
    "g723-in-wav": ("-i mono.wav -ar 8000 -c:a g723_1 -b:a 6300 a.wav", False),
    "gsm-in-wav": ("-i mono.wav -ar 8000 -c:a gsm_ms a.wav", False),
    "mp3-in-wav": ("-i mono.wav -c:a mp3 a.wav", False),
    "webm": ("-i mono.wav -c:a libopus a.webm", True),
    "webm-piped": ("-i stereo.wav -c:a libopus -f webm -", True),
    "matroska-video": (f"{VIDEO} -i stereo.wav -c:v mpeg4 -c:a aac a.mkv", True),
    "transport-stream": (f"{VIDEO} -i stereo.wav -c:a aac a.ts", True),
    "camcorder": (f"{VIDEO} -i stereo.wav -ar 48000 -c:a ac3 a.m2ts", True),
    "flv": (f"{VIDEO} -i stereo.wav -c:a aac a.flv", True),
    "aac": ("-i stereo.wav a.aac", True),
    "ac3-surround": ("-i stereo.wav -ac 6 -ar 32000 a.ac3", True),
    "mp3": ("-i stereo.wav -q:a 4 a.mp3", True),
    "mp3-no-length": ("-i mono.wav -q:a 4 -write_xing 0 a.mp3", True),
    "opus": ("-i mono.wav -ar 48000 a.opus", True),
    "flac-in-ogg": ("-i mono.wav -c:a flac a.oga", True),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_whole_and_cut(extract, ffmpeg, as_ffmpeg, kind):
    words, is_stream = KINDS[kind]
    data = ffmpeg(words)
    assert not as_ffmpeg(data)
    cut = data[: len(data) * 4 // 5 | 1]
    if is_stream:
        assert len(extract(cut)) > 50 and "is truncated" in extract.errors
    else:
        assert "is truncated" in extract.refusal(cut)


def test_a_pipe_gives_what_a_file_does(ffmpeg, as_ffmpeg):
    assert not as_ffmpeg(ffmpeg("-i mono.wav a.m4a"), piped=True)


@pytest.mark.parametrize("form", ["flac", "aiff", "au", "caf", "w64"])
def test_lossless_audio_with_no_length_in_its_header(extract, ffmpeg, form):
    assert same_bits(extract(ffmpeg(f"-i mono.wav -f {form} -")), extract(wav(VOICE)))


def test_amr(extract, as_ffmpeg, tmp_path):
    data = sox(VOICE, tmp_path / "a.amr-nb", "-r", 8000)
    assert not as_ffmpeg(data)
    assert len(extract(data[:-5])) > 250 and "is truncated" in extract.errors


def test_a_format_without_a_header_is_known_by_its_name(bfly, shared_daemon, ffmpeg, tmp_path):
    ffmpeg("-i mono.wav a.g722")
    ffmpeg("-i a.g722 b.wav")
    bfly(
        "mel",
        "a.g722",
        "b.wav",
        "--preset",
        "kaldi",
        "--connect",
        shared_daemon.address,
        "-o",
        "out/",
    )
    assert same_bits(np.load(tmp_path / "out/a.npy"), np.load(tmp_path / "out/b.npy"))


def shorten(samples):
    """Version 2, of 16-bit samples in blocks of 256, with no prediction."""

    def rice(value, bits):
        return "0" * (value >> bits) + "1" + f"{value:032b}"[32 - bits :]

    def number(value):
        return rice(value.bit_length(), 2) + rice(value, value.bit_length())

    bits = "".join(map(number, [5, 1, 256, 0, 0, 0]))
    for block in samples.reshape(-1, 256).tolist():
        bits += rice(0, 2) + rice(12, 3)
        bits += "".join(rice(2 * value if value >= 0 else 2 * ~value + 1, 13) for value in block)
    bits += rice(4, 2)
    bits += "0" * (-len(bits) % 32)
    return b"ajkg\2" + int(bits, 2).to_bytes(len(bits) // 8, "big")


def sphere(count, coding, data):
    fields = f"channel_count -i 1\nsample_rate -i {RATE}\nsample_count -i {count}\n"
    fields += f"sample_n_bytes -i 2\nsample_byte_format -s2 01\nsample_coding -s26 {coding}\n"
    return f"NIST_1A\n   1024\n{fields}end_head\n".encode().ljust(1024) + data


def test_sphere(extract):
    samples = VOICE[: 40 * 256]
    want = extract(wav(samples))
    for coding, data in {
        "pcm": samples.tobytes(),
        "pcm,embedded-shorten-v2.00": shorten(samples),
    }.items():
        whole = sphere(len(samples), coding, data)
        assert same_bits(extract(whole), want) and not extract.errors
        assert "truncated" in extract.refusal(whole[:-2000])
    assert "joined" in extract.refusal(2 * sphere(len(samples), "pcm", samples.tobytes()))
    assert "sph2pipe" in extract.refusal(
        sphere(99, "ulaw,embedded-shorten-v2.00", shorten(samples))
    )


ID3V1 = b"TAG" + b"a title".ljust(125, b"\0")


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data[1000:],
        lambda data: data + ID3V1 + data + ID3V1,
        lambda data: data + bytes(999),
    ],
    ids=["from-mid-frame", "joined", "padded"],
)
def test_mp3_that_is_sound(ffmpeg, as_ffmpeg, change):
    assert not as_ffmpeg(change(ffmpeg("-i mono.wav -b:a 64k a.mp3")))


@pytest.mark.parametrize("codec", ["libvorbis", "libopus", "flac"])
def test_chained_ogg(extract, ffmpeg, as_ffmpeg, codec):
    first, second = (ffmpeg(f"-i mono.wav -t {end} -c:a {codec} a.oga") for end in (3, 2))
    assert not as_ffmpeg(first + second, f"{SAMPLES} --feature-rate 16000")
    assert abs(len(extract(first + second)) - 498) <= 4


def test_opus_that_was_moved_to_another_container(ffmpeg, as_ffmpeg):
    webm = ffmpeg("-i mono.wav -c:a libopus -f webm -")
    assert not as_ffmpeg(ffmpeg("-i - -c copy a.opus", webm), "mel --preset kaldi")


def test_opus_keeps_the_rate_that_it_was_made_from(extract, ffmpeg):
    data = ffmpeg("-i mono.wav a.opus")
    got, want = extract(data, f"welch --rate {RATE}"), extract(wav(VOICE), "welch")
    assert not extract.errors and got.argmax() == want.argmax()
    for words in (SAMPLES, "spectrum --preset kaldi", "mel --preset kaldi --feature-rate 0"):
        assert extract(data, words).shape == extract(wav(VOICE), words).shape


@pytest.mark.parametrize("count", [100, 8000])
def test_vorbis_of_one_page_has_no_padding(extract, ffmpeg, count):
    data = ffmpeg(f"-i mono.wav -af atrim=end_sample={count} a.ogg")
    assert len(extract(data, "spectrum --n-fft 4 --hop 1")) == count - 3


def id3v2(size):
    digits = bytes(size >> shift & 0x7F for shift in (21, 14, 7, 0))
    return b"ID3\3\0\0" + digits + np.random.default_rng(0).bytes(size)


@pytest.mark.parametrize("name", ["a.wav", "a.aiff", "a.flac", "a.mp3", "a.m4a"])
def test_tags_before_a_file_of_any_kind(extract, ffmpeg, name):
    data, tags = ffmpeg(f"-i mono.wav {name}"), id3v2(99) + id3v2(1_200_000)
    assert same_bits(extract(data), extract(tags + data, piped=True)) and not extract.errors
    extract.run(tags + data[:-3000], SAMPLES, "cut", False, 0 if name == "a.mp3" else 1)
    assert "truncated" in extract.errors


@pytest.mark.parametrize("name", ["a.mp3", "a.aac", "a.ogg"])
def test_what_follows_a_stream_is_no_cut(extract, ffmpeg, name):
    data = ffmpeg(f"-i mono.wav {name}")
    want = extract(data)
    for tail in (b"\r\n", b"APETAGEX" + bytes(70000)):
        assert same_bits(extract(data + tail)[: len(want)], want) and not extract.errors
    assert len(extract(data[: len(data) * 4 // 5] + bytes(70000))) > 50
    assert "is truncated" in extract.errors


def test_ogg_that_has_lost_pages(extract, ffmpeg):
    def without_a_page(name, codec):
        pages = ffmpeg(f"-i mono.wav -c:a {codec} -page_duration 500000 {name}").split(b"OggS")
        return b"OggS".join(pages[:5] + pages[6:])

    assert len(extract(without_a_page("a.opus", "libopus"))) > 200
    assert "left out: 1 stretch, the first at 1.0" in extract.errors
    assert "does not decode at 1." in extract.refusal(without_a_page("a.oga", "flac"))


@pytest.mark.parametrize("words", ["-c:a pcm_s16le a.mka", "-c:a libvorbis a.webm"])
def test_joined_matroska_is_refused(extract, ffmpeg, words):
    joined = ffmpeg(f"-i mono.wav {words}") + ffmpeg(f"-i mono.wav -ar 8000 {words}")
    assert "another file is joined to it at 3." in extract.refusal(joined)


def test_adpcm_whose_tag_ffmpeg_takes_for_amr(extract):
    form = struct.pack("<IHHIIHH", 16, 0x38, 1, 8000, 2100, 42, 2)
    chunks = b"WAVEfmt " + form + b"data" + struct.pack("<I", 4200) + bytes(4200)
    data = b"RIFF" + struct.pack("<I", len(chunks)) + chunks
    assert len(extract(data, "spectrum --n-fft 160 --hop 160")) == 100 and not extract.errors


def test_flac_that_is_joined_or_tagged(extract, ffmpeg):
    data = ffmpeg("-i mono.wav a.flac")
    assert same_bits(extract(data + data), extract(wav(np.tile(VOICE, 2))))
    got = extract(ffmpeg("-i mono.wav -f flac -") + ID3V1)
    assert not extract.errors and same_bits(got, extract(wav(VOICE)))
    assert "joined to it at 3." in extract.refusal(
        data + ffmpeg("-i mono.wav -sample_fmt s32 b.flac")
    )


def test_segments_of_joined_flac(bfly, shared_daemon, extract, ffmpeg, tmp_path):
    parts = [ffmpeg(f"-i stereo.wav -af pan=mono|c0=c{side} {side}.flac") for side in (0, 1)]
    (tmp_path / "audio").write_bytes(b"".join(parts))
    (tmp_path / "wav.scp").write_text("r audio\n")
    (tmp_path / "segments").write_text("1 r 1 2\n2 r 2 3\n4 r 4 5\n")
    lists = ["--list", "wav.scp", "--segments", "segments", "-o", "out/"]
    bfly("mel", *lists, "--preset", "kaldi", "--connect", shared_daemon.address)
    for start in (1, 2, 4):
        want = extract(wav(STEREO.T.ravel()[start * RATE :][:RATE]))
        assert same_bits(np.load(tmp_path / f"out/{start}.npy"), want)


def test_flac_that_was_cut_without_encoding(ffmpeg, as_ffmpeg):
    ffmpeg("-i mono.wav a.flac")
    assert not as_ffmpeg(ffmpeg("-i a.flac -ss 1 -c copy late.flac"))
    warning = as_ffmpeg(ffmpeg("-i a.flac -t 1 -c copy early.flac"))
    assert "cut without encoding" in warning and "damaged" not in warning


def test_32_bit_flac_is_read_or_named(extract, tmp_path):
    (tmp_path / "a.wav").write_bytes(wav(VOICE.astype("<i4") * 65537))
    subprocess.run(["flac", "--totally-silent", tmp_path / "a.wav"], check=True)
    data = (tmp_path / "a.flac").read_bytes()
    if b"ffmpeg version 5" in subprocess.check_output(["ffmpeg", "-version"]):
        assert "32-bit FLAC" in extract.refusal(data)
    else:
        assert same_bits(extract(data), extract((tmp_path / "a.wav").read_bytes()))


@pytest.mark.parametrize("form", ["mp3", "ogg", "adts"])
def test_a_change_of_rate_or_channels_is_refused(extract, ffmpeg, form):
    first = ffmpeg(f"-i mono.wav -f {form} -")
    message = extract.refusal(first + ffmpeg(f"-i mono.wav -ar 24000 -f {form} -"))
    assert "rate changes from 16000 to 24000 Hz at 3." in message
    assert "from 1 to 2 channels" in extract.refusal(first + ffmpeg(f"-i stereo.wav -f {form} -"))


def spoiled(data):
    middle = len(data) // 2
    return data[:middle] + b"\x55" * 700 + data[middle + 700 :]


def test_one_wrong_bit_in_flac_is_noticed(extract, ffmpeg):
    """Noise is stored as it is, so only the CRC can tell."""
    noise = np.random.default_rng(0).integers(-32768, 32768, 4000).astype("<i2")
    data = ffmpeg("-i - -frame_size 1000 a.flac", wav(noise))
    second_frame = data.index(noise[1000:2000].astype(">i2").tobytes())
    for offset in (0, 7, 1000, 1900, 1999):
        damaged = bytearray(data)
        damaged[second_frame + offset] ^= 4
        assert "CRC" in extract.refusal(bytes(damaged))


def test_damage_is_located(extract, ffmpeg):
    assert "does not decode at 1." in extract.refusal(spoiled(ffmpeg("-i mono.wav a.flac")))
    for words in ("-i mono.wav a.mp3", "-i mono.wav -page_duration 100000 a.opus"):
        assert len(extract(spoiled(ffmpeg(words)))) > 250
        assert "left out: 1 stretch, the first at 1." in extract.errors


@pytest.mark.parametrize("name", ["a.m4a", "a.aiff"])
def test_a_second_file_that_is_not_read_is_mentioned(extract, ffmpeg, name):
    data = ffmpeg(f"-i mono.wav {name}")
    assert same_bits(extract(data), extract(data + data))
    assert "goes on after" in extract.errors


def test_tracks(extract, ffmpeg, as_ffmpeg):
    assert "no audio track" in extract.refusal(ffmpeg(f"{VIDEO} -c:v mpeg4 a.mp4"))
    both = ffmpeg("-i mono.wav -i stereo.wav -map 0 -map 1 -c:a flac a.mka")
    assert "2 audio tracks" in as_ffmpeg(both)


@pytest.mark.parametrize("extension", ["flac", "aiff", "ogg"])
def test_an_empty_recording(extract, tmp_path, extension):
    assert extract(sox(VOICE[:0], tmp_path / f"a.{extension}")).shape == (0, 80)
    assert "truncated" not in extract.errors


def test_an_m4a_with_more_packets_than_ffmpeg_is_shown(ffmpeg, as_ffmpeg):
    ffmpeg("-i mono.wav -ar 8000 -b:a 48k short.m4a")
    data = ffmpeg("-stream_loop 760 -i short.m4a -c copy a.m4a")
    assert not as_ffmpeg(data, "spectrum --n-fft 64 --hop 1001")


def test_such_a_file_with_video_and_an_edit(ffmpeg, as_ffmpeg):
    """Its packets are as short as they can be, to have many."""
    codecs = "-c:a libopus -frame_duration 2.5 -compression_level 0 -c:v mpeg4"
    video = "-f lavfi -i color=s=16x16:r=3:d=45"
    whole = ffmpeg(f"-stream_loop 14 -i mono.wav {video} {codecs} -use_editlist 0 long.mp4")
    edited = bytearray(ffmpeg("-ss 0.3 -i long.mp4 -c copy -movflags faststart a.mp4"))
    duration = edited.index(b"elst", edited.index(b"vide")) + 12
    edited[duration : duration + 4] = (43210).to_bytes(4, "big")  # ms
    for data in (whole, bytes(edited)):
        assert not as_ffmpeg(data, "spectrum --n-fft 64 --hop 101")


@pytest.mark.parametrize(
    "words",
    [
        "-i mono.wav a.flac",
        "-i whole.flac -ss 1 -c copy -f flac -",
        "-i mono.wav -c:a alac a.m4a",
        "-i mono.wav a.aiff",
        "-i mono.wav a.m4a",
        "-i mono.wav a.mp3",
    ],
)
def test_segments(bfly, shared_daemon, extract, ffmpeg, tmp_path, words):
    ffmpeg("-i mono.wav -f flac whole.flac")
    (tmp_path / "audio").write_bytes(ffmpeg(words))
    samples = np.frombuffer(ffmpeg("-i audio -f f32le -"), "<f4")
    (tmp_path / "wav.scp").write_text("r audio\n")
    (tmp_path / "segments").write_text("a r 0.01 0.5\nb r 1.2 1.7\nc r 1.5 -1\nd r 9 10\n")
    lists = ["--list", "wav.scp", "--segments", "segments"]
    flags = ["--preset", "kaldi", "--connect", shared_daemon.address, "-o", "out/"]
    errors = bfly("mel", *lists, *flags, status=1).stderr
    assert f"past its end, which is at sample {len(samples)}" in errors
    for name, part in {
        "a": samples[160:8000],
        "b": samples[19200:27200],
        "c": samples[24000:],
    }.items():
        assert same_bits(np.load(tmp_path / f"out/{name}.npy"), extract(wav(part)))


@pytest.mark.parametrize("extension", ["htk", "mat4", "mat5", "paf", "avr", "voc", "sf", "pvf"])
def test_rare_formats(extract, tmp_path, extension):
    data = sox(VOICE, tmp_path / f"a.{extension}")
    assert same_bits(extract(data), extract(wav(VOICE))) and not extract.errors
    if extension in ("mat4", "mat5", "avr", "voc"):  # The others' headers give no length.
        assert "truncated" in extract.refusal(data[:-2000])


def test_a_folder_of_several_kinds(bfly, shared_daemon, extract, ffmpeg, tmp_path):
    names = ["a.m4a", "b.webm", "c.mp4", "d.flac", "e.mp3", "f.mkv"]
    (tmp_path / "in").mkdir()
    ffmpeg(" ".join(["-i mono.wav", *(f"in/{name}" for name in names)]))
    flags = ["--preset", "kaldi", "--connect", shared_daemon.address, "--jobs", 4, "--json"]
    (tmp_path / "in/c.ts").write_bytes(ffmpeg("-i mono.wav a.ts"))
    (tmp_path / "in/d.mp4").write_bytes((tmp_path / "in/c.mp4").read_bytes())
    (tmp_path / "in/tool.ts").write_text("export const rate = 16000;\n")
    ffmpeg(f"{VIDEO} -c:v mpeg4 in/silent.mp4")
    report = json.loads(bfly("mel", "in", *flags, "-o", "out/").stdout)
    assert report["written"] == len(names)
    assert sorted(report["ignored_files"]) == ["in/c.ts", "in/d.mp4", "in/silent.mp4", "in/tool.ts"]
    for name in names:
        want = extract((tmp_path / "in" / name).read_bytes())
        assert same_bits(np.load(tmp_path / f"out/{name[0]}.npy"), want)


def test_nothing_that_a_file_names_is_opened(bfly, shared_daemon, ffmpeg, tmp_path):
    ffmpeg("-i mono.wav part.aac")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/part.aac"
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{}\n#EXT-X-ENDLIST\n"
        files = {
            "local.m3u8": playlist.format("part.aac"),
            "remote.m3u8": playlist.format(url),
            "joined.mp3": "ffconcat version 1.0\nfile part.aac\n",
        }
        flags = ["--preset", "kaldi", "--connect", shared_daemon.address, "-o", "out.npy"]
        for name, text in files.items():
            (tmp_path / name).write_text(text)
            assert "it is text" in bfly("mel", name, *flags, status=1).stderr
        for name in (url, "concat:part.aac"):
            assert "cannot open it" in bfly("mel", name, *flags, status=1).stderr
        with pytest.raises(BlockingIOError):
            server.accept()


def test_ffmpeg_is_loaded_only_for_files_that_need_it(bfly, shared_daemon, ffmpeg, tmp_path):
    ffmpeg("-i mono.wav a.flac")
    flags = ["--preset", "kaldi", "--connect", shared_daemon.address, "-o", "out.npy"]
    for name, is_needed in {"mono.wav": False, "a.flac": True}.items():
        loaded = bfly("mel", name, *flags, env={"LD_DEBUG": "files"}).stderr
        assert ("libavformat" in loaded) == is_needed
    for version in range(59, 70):
        (tmp_path / f"libavformat.so.{version}").write_bytes(b"")
    without = {"LD_LIBRARY_PATH": str(tmp_path)}
    assert "needs FFmpeg" in bfly("mel", "a.flac", *flags, env=without, status=1).stderr
