"""A user of the Python package, which keeps to the interface of 0.1.0.

harness/callers.py has its arguments.
"""

import sys

import bfly
import numpy as np

CHUNK = 1000


def push(stream, samples):
    return [stream.push(samples[at : at + CHUNK]) for at in range(0, len(samples), CHUNK)]


def compute_stream(client, samples, mode, move_to, output, wanted):
    stream = client.stream(output, format="s16", clip_mode=mode, **wanted)
    if move_to:
        parts = push(stream, samples[: len(samples) // 2])
        with bfly.connect(move_to) as other:
            resume_sample = stream.move(other)
            client.close()
            parts += [*push(stream, samples[resume_sample:]), stream.close()]
    else:
        parts = [*push(stream, samples), stream.close()]
    return parts[-1] if output in ("welch", "peaks") else stream.finish(np.concatenate(parts))


def main(mode, move_to, *words):
    samples = np.frombuffer(sys.stdin.buffer.read(), "<i2")
    for at in range(0, len(words), 4):
        output, preset, settings, model = words[at : at + 4]
        pairs = (pair.split("=") for pair in settings.split())
        wanted = {name.replace("-", "_"): value for name, value in pairs}
        wanted |= {"rate": 16000, "preset": preset or None, "model": model or None}
        with bfly.connect(private=False) as client:
            if mode == "clip":
                result = getattr(client, output)(samples, **wanted)
            else:
                result = compute_stream(client, samples, mode, move_to, output, wanted)
        sys.stdout.buffer.write(result.nbytes.to_bytes(8, "little") + result.tobytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
