"""Reads a LibriSpeech folder: SPEAKER/CHAPTER/*.flac, beside SPEAKER-CHAPTER.trans.txt."""

from dataclasses import dataclass
from pathlib import Path

import soundfile

from words.channels import RATE, Samples

LONGEST_SECONDS = 30  # Whisper's window


@dataclass(frozen=True)
class Utterance:
    name: str
    samples: Samples
    text: str  # empty if the folder has no transcript
    held_out: bool  # every second speaker is


def read_speech(folder: Path, speaker_count: int, utterance_count: int) -> list[Utterance]:
    """The first utterances of the first speakers, by number, that fit in Whisper's window."""
    speakers = sorted(
        (path for path in folder.glob("*") if path.name.isdigit()), key=lambda path: int(path.name)
    )
    utterances = []
    for index, speaker in enumerate(speakers[:speaker_count]):
        lines = (
            line.partition(" ")
            for path in speaker.glob("*/*.trans.txt")
            for line in path.read_text().splitlines()
        )
        texts = {name: text for name, _, text in lines}
        paths = sorted(speaker.glob("*/*.flac"))
        fitting = [path for path in paths if soundfile.info(path).duration <= LONGEST_SECONDS]
        for path in fitting[:utterance_count]:
            samples, rate = soundfile.read(path)
            if rate != RATE or samples.ndim != 1:
                raise SystemExit(f"{path} is not mono audio at {RATE} Hz")
            utterances.append(
                Utterance(path.stem, samples, texts.get(path.stem, ""), index % 2 == 1)
            )
    if not utterances:
        raise SystemExit(
            f"{folder} holds no SPEAKER/CHAPTER/*.flac, as LibriSpeech/test-other does"
        )
    return utterances
