"""The shared libraries, as programs link them."""

import re
import subprocess

import pytest
from harness.programs import BUILD, ROOT, Program

TONE = "100 frames of 80 bands; the strongest is 11\n"
ENGINE = BUILD / "client/engine/libbfly-engine.so"


def test_the_clients_example(bfly, shared_daemon):
    tone = Program(BUILD / "tests/unit/client/tone", bfly.cwd, bfly.env)
    assert tone(env={"BFLY_CONNECT": shared_daemon.address}).stdout == TONE


def test_the_engines_example():
    assert subprocess.check_output([BUILD / "tests/unit/engine/tone"], text=True) == TONE


def symbols(library, which):
    return re.findall(
        r" [TU] (\w+)", subprocess.check_output(["nm", "-D", which, library], text=True)
    )


@pytest.mark.parametrize(
    ("library", "header"),
    [
        (BUILD / "client/lib/libbfly.so", "lib/public/bfly/bfly.h"),
        (ENGINE, "engine/public/bfly/engine.h"),
    ],
    ids=["client", "engine"],
)
def test_only_the_header_is_exported(library, header):
    text = (ROOT / "client" / header).read_text()
    declared = re.findall(r"^BFLY_\w*API [^(]*?(\w+)\(", text, re.MULTILINE)
    packaged = re.findall(r"(\w+)@Base", (ROOT / f"debian/{library.stem}0.symbols").read_text())
    assert set(symbols(library, "--defined-only")) == set(declared) == set(packaged)


def test_the_engine_links_no_fftw_and_starts_nothing():
    needed = symbols(ENGINE, "--undefined-only")
    assert "soxr_process" in needed
    unwanted = r"fftw.*|pthread_create|v?fork|clone|exec[lv].*|posix_spawnp?|system|_?exit"
    assert not [name for name in needed if re.fullmatch(unwanted, name)]
