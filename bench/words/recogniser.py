"""Counts the words that Whisper gets wrong from given features."""

import hashlib
import os
import tempfile
from pathlib import Path

import ctranslate2
import numpy as np
from transformers import WhisperTokenizer

from words.channels import RATE, Samples
from words.speech import Utterance

PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
# Twice the pace of fast speech, so that only a transcript that repeats itself is cut short.
TOKENS_PER_SECOND = 7
SPARE_TOKENS = 10


def edit_distance(wanted: list[str], heard: list[str]) -> int:
    row = list(range(len(heard) + 1))
    for count, word in enumerate(wanted, 1):
        above, row = row, [count]
        for at, other in enumerate(heard):
            row.append(min(above[at] + (word != other), above[at + 1] + 1, row[at] + 1))
    return row[-1]


class Recogniser:
    """Greedy decoding with 8-bit weights. `cache` keeps those, and every transcript."""

    def __init__(self, model: str, cache: Path, threads: int) -> None:
        folder = cache / model.replace("/", "--")
        self.transcripts = folder / "transcripts"
        self.transcripts.mkdir(parents=True, exist_ok=True)
        if not (folder / "weights").exists():
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                converter = ctranslate2.converters.TransformersConverter(model)
                converter.convert(f"{scratch}/weights", quantization="int8")
                os.rename(f"{scratch}/weights", folder / "weights")
        self.whisper = ctranslate2.models.Whisper(
            str(folder / "weights"), compute_type="int8", intra_threads=threads
        )
        self.tokenizer = WhisperTokenizer.from_pretrained(model, clean_up_tokenization_spaces=False)

    def decode(self, features: Samples, token_count: int) -> str:
        bands_first = ctranslate2.StorageView.from_array(np.ascontiguousarray(features.T[None]))
        # CTranslate2 gives new tokens at most half of max_length.
        results = self.whisper.generate(
            bands_first, [PROMPT], beam_size=1, max_length=2 * token_count
        )
        return str(self.tokenizer.decode(results[0].sequences_ids[0], skip_special_tokens=True))

    def transcribe(self, features: Samples, seconds: float) -> str:
        """`features` are Whisper's whole window, [3000, bands]."""
        features = np.ascontiguousarray(features, np.float32)
        token_count = SPARE_TOKENS + round(TOKENS_PER_SECOND * seconds)
        path = self.transcripts / f"{hashlib.sha256(features.data).hexdigest()}-{token_count}"
        if not path.exists():
            unfinished = path.with_suffix(f".{os.getpid()}")
            unfinished.write_text(self.decode(features, token_count), "utf-8")
            unfinished.rename(path)
        return path.read_text("utf-8")

    def count_errors(self, features: Samples, utterance: Utterance) -> tuple[int, int]:
        """The errors, which are at most as many as the utterance's words, and those words."""
        text = self.transcribe(features, len(utterance.samples) / RATE)
        wanted, heard = (self.tokenizer.normalize(each).split() for each in (utterance.text, text))
        return min(edit_distance(wanted, heard), len(wanted)), len(wanted)
