"""The request that lists presets and settings, which is all that a client needs to use them."""

import json

import pytest
from harness.wire import features, pb


@pytest.fixture(scope="module")
def catalog(shared_daemon):
    return json.loads(shared_daemon.connect().call(catalog={}).ok().payload)


def describe(client, preset, output, settings=""):
    wanted = features(preset, [output], settings=settings)
    return client.call(describe={"features": wanted, "rate": 16000})


def test_it_has_the_commands_presets(catalog, shared_daemon, bfly):
    client = shared_daemon.connect()
    shown = json.loads(bfly("presets", "--json").stdout)
    for preset, expected in zip(catalog["presets"], shown, strict=True):
        assert preset["settings"] == pytest.approx(expected.pop("settings"))
        assert expected.items() <= preset.items()
        for output in preset["outputs"]:
            origin = describe(client, preset["name"], output).ok().description.origin
            assert output != pb.OUTPUT_MEL or origin.settings_hash == preset["settings_hash"]


def test_its_settings_are_those_that_the_daemon_takes(catalog, shared_daemon):
    client = shared_daemon.connect()
    settings = {each["name"]: each for each in catalog["settings"]}
    assert {name for each in catalog["presets"] for name in each["settings"]} == set(settings)
    assert settings["drop-last"]["type"] == "switch"
    assert "minimum" not in settings["window"]
    for word in settings["window"]["words"]:
        answer = describe(client, "kaldi", pb.OUTPUT_MEL, f"window={word}")
        if word == "supplied":
            assert "needs that table" in answer.expect(pb.STATUS_INVALID).message
            continue
        assert f"window={word}" in answer.ok().description.settings.split()

    hop = settings["hop"]
    assert (hop["type"], hop["words"]) == ("integer", ["auto"])
    for value, status in [
        (hop["minimum"] - 1, pb.STATUS_INVALID),
        (hop["minimum"], pb.STATUS_OK),
        (hop["maximum"], pb.STATUS_OK),
        (hop["maximum"] + 1, pb.STATUS_INVALID),
    ]:
        describe(client, "kaldi", pb.OUTPUT_MEL, f"hop={value}").expect(status)
