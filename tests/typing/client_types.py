"""Never run: scripts/lint has mypy check that both clients' methods keep their static types."""

from typing import assert_type

import bfly
import numpy as np

SAMPLES = np.zeros(400)


def blocking(client: bfly.Client) -> None:
    assert_type(client.mel(SAMPLES, rate=16000, n_mels=40), bfly.Result)
    assert_type(client.mel([SAMPLES], rate=16000), list[bfly.Result])
    assert_type(client.models(), list[bfly.Model])
    assert_type(client.stream(rate=16000), bfly.Stream)
    client.mel(SAMPLES)  # type: ignore[call-overload]
    client.import_model(b"", name=1)  # type: ignore[arg-type]


async def awaited(client: bfly.AsyncClient) -> None:
    assert_type(await client.mel(SAMPLES, rate=16000), bfly.Result)
    assert_type(await client.mel([SAMPLES], rate=16000), list[bfly.Result])
    assert_type(await client.models(), list[bfly.Model])
    assert_type(await client.stream(rate=16000), bfly.AsyncStream)
    await client.import_model(b"", name=1)  # type: ignore[arg-type]


def in_process(extractor: bfly.Extractor) -> None:
    assert_type(bfly.mel(SAMPLES, rate=16000, n_mels=40, dtype=np.float16), bfly.Result)
    assert_type(bfly.welch([SAMPLES], rate=16000, threads=2), list[bfly.Result])
    assert_type(extractor(SAMPLES, rate=16000), bfly.Result)
    assert_type(extractor([SAMPLES], rate=16000), list[bfly.Result])
    assert_type(extractor.stream(rate=16000), bfly.ExtractorStream)
    extractor(SAMPLES)  # type: ignore[call-overload]
