"""Checks that Whisper gives the same tokens for bfly's features as for its own extractor's.

    pip install torch transformers soundfile
    python same_tokens.py speech.wav

The audio must be at 16 kHz, so that both sides get the same samples. Whisper hears its first 30 s.
The exit status is 1 if the tokens differ.
"""

import argparse
import sys
from typing import Any

import bfly
import numpy as np
import soundfile
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

PRESETS = {80: "whisper", 128: "whisper-128"}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("audio")
    parser.add_argument("--model", default="openai/whisper-tiny", help="a name or a folder")
    arguments = parser.parse_args()

    processor = WhisperProcessor.from_pretrained(arguments.model)
    model = WhisperForConditionalGeneration.from_pretrained(arguments.model)
    extractor = processor.feature_extractor
    channels, rate = soundfile.read(arguments.audio, dtype="float32", always_2d=True)
    if rate != extractor.sampling_rate:
        parser.error(f"the audio is at {rate} Hz, and must be at {extractor.sampling_rate}")
    samples = channels.mean(axis=1)

    theirs = extractor(samples, sampling_rate=rate, return_tensors="np").input_features[0]
    with bfly.connect() as client:
        preset = PRESETS[extractor.feature_size]
        ours = client.mel(samples, rate=rate, preset=preset, pad_to=extractor.n_samples).T

    def transcribe(label: str, features: Any) -> list[int]:
        tokens: list[int] = model.generate(torch.from_numpy(features)[None])[0].tolist()
        text = processor.decode(tokens, skip_special_tokens=True).strip()
        print(f"{label}: {len(tokens)} tokens: {text}")
        return tokens

    print(f"features {ours.shape} differ by at most {np.abs(ours - theirs).max():.1e}")
    same = transcribe("transformers", theirs) == transcribe("bfly", ours)
    print("the tokens are the same" if same else "the tokens DIFFER")
    return int(not same)


if __name__ == "__main__":
    sys.exit(main())
