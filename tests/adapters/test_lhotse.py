import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor

import bfly
import lhotse
import numpy as np
import pytest
import soundfile
import torch
from faster_whisper.feature_extractor import FeatureExtractor
from lhotse.dataset import OnTheFlyFeatures
from lhotse.features.whisper_fbank import log_mel_spectrogram
from signals import DEVICES, assert_close, doubling_model, noise

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*mel bands:bfly.DaemonWarning",
    "ignore:.*snip_edges",
    "ignore:::lhotse.features.kaldi.layers",
)

CHOICES = {
    "sampling_rate": [8000, 22050, 44100],
    "frame_length": [0.02, 0.032],
    "frame_shift": [0.005, 0.0126],
    "round_to_power_of_two": [False],
    "remove_dc_offset": [False],
    "preemph_coeff": [0.0, 0.5],
    "window_type": ["hamming", "hanning", "rectangular", "blackman"],
    "dither": [0.01],
    "snip_edges": [True],
    "energy_floor": [0.0, 1.0],
    "raw_energy": [False],
    "use_fft_mag": [True],
    "low_freq": [0.0, 100.0],
    "high_freq": [0.0, 3000.0],
    "num_mel_bins": [24, 40],
    "norm_filters": [True],
    "torchaudio_compatible_mel_scale": [False],
}
OWN_CHOICES = {
    "Fbank": {"use_energy": [True]},
    "Mfcc": {"num_ceps": [5, 20], "cepstral_lifter": [9]},
}


def assert_same_call(ours, theirs, method, *arguments, **options):
    results = []
    for extractor in (ours, theirs):
        torch.manual_seed(0)
        results.append(getattr(extractor, method)(*arguments, **options))
    assert type(results[0]) is type(results[1])
    for pair in zip(*results, strict=True) if isinstance(results[0], list) else [results]:
        assert_close(*pair, theirs.config)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", OWN_CHOICES)
def test_random_configurations_give_lhotses_features(name, device):
    draw, compared = random.Random(name), 0
    for seed in range(50):
        choices = CHOICES | OWN_CHOICES[name]
        fields = {key: draw.choice(each) for key, each in choices.items() if draw.random() < 0.3}
        config = getattr(lhotse, f"{name}Config")(**fields, device=device)
        try:
            theirs = getattr(lhotse, name)(config)
        except AssertionError:  # at an odd size
            continue
        if not theirs.extractor._fb.isfinite().all():  # It has normalised an empty band.
            with pytest.raises(bfly.InvalidError, match="bank"):
                getattr(bfly.lhotse, name)(config)
            continue
        ours, rate = getattr(bfly.lhotse, name)(config), config.sampling_rate
        assert (ours.frame_shift, ours.feature_dim(rate)) == (
            config.frame_shift,
            theirs.feature_dim(rate),
        )

        batch = noise(3, draw.randrange(3000, 5000), seed=seed)
        batch[0, 1000:2500] = 0
        ragged = [batch[0], batch[1, :2000]]
        for samples in (batch[0].numpy(), batch.numpy(), batch[:1]):
            assert_same_call(ours, theirs, "extract", samples, rate)
        for samples in (batch, ragged):
            assert_same_call(ours, theirs, "extract_batch", samples, rate)
        if device == "cpu":  # These give arrays, which Lhotse fails to bring back from a GPU.
            for samples in (batch[0].numpy(), [clip.numpy() for clip in ragged]):
                assert_same_call(ours, theirs, "extract_batch", samples, rate)
            lengths = torch.tensor([3000, 1700, 2000])
            assert_same_call(ours, theirs, "extract_batch", batch, rate, lengths=lengths)
        compared += 1
    assert compared >= 35


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("bands", [80, 128])
@pytest.mark.parametrize("length", [3200, 3279, 3280])
def test_whisper_fbank_gives_lhotses_features(bands, length, device):
    """Lhotse's class needs librosa for its bank, so its function gets faster-whisper's."""
    samples, bank = noise(1, length), torch.from_numpy(FeatureExtractor(bands).mel_filters)
    expected = log_mel_spectrogram(samples, bank, bands, window=torch.hann_window(400))
    ours = bfly.lhotse.WhisperFbank(lhotse.WhisperFbankConfig(num_filters=bands, device=device))
    assert_close(ours.extract(samples, 16000), expected.to(device))
    assert_close(ours.extract_batch([samples[0].numpy()], 16000)[0], expected.numpy())
    assert (ours.frame_shift, ours.feature_dim(16000)) == (0.01, bands)


@pytest.mark.parametrize(("name", "n_fft"), [("Fbank", 512), ("Mfcc", 512), ("WhisperFbank", 400)])
@pytest.mark.parametrize("as_path", [False, True])
def test_yaml_keeps_the_class_and_its_model(tmp_path, name, n_fft, as_path):
    kind, path, samples = getattr(bfly.lhotse, name), tmp_path / "twice", noise(4000).numpy()
    path.write_bytes(doubling_model(n_fft))
    config = getattr(lhotse, f"{name}Config")(num_filters=30)
    kind(config, model=path if as_path else path.read_bytes()).to_yaml(tmp_path / "saved.yml")
    loaded = lhotse.FeatureExtractor.from_yaml(tmp_path / "saved.yml")
    assert type(loaded) is kind and isinstance(loaded, getattr(lhotse, name))
    assert_close(loaded.extract(samples, 16000), kind(config).extract(2 * samples, 16000))


@pytest.fixture
def cuts(tmp_path):
    for index in range(4):
        soundfile.write(tmp_path / f"{index}.wav", noise(8000 + 77 * index, seed=index), 16000)
    paths = sorted(tmp_path.glob("*.wav"))
    return lhotse.CutSet([lhotse.Recording.from_file(path).to_cut() for path in paths])


def test_features_from_a_process_pool_are_stored_as_lhotses(cuts, tmp_path):
    def stored(extractor, folder, **options):
        options["storage_type"] = lhotse.NumpyFilesWriter
        return cuts.compute_and_store_features(extractor, tmp_path / folder, **options).to_eager()

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        ours = stored(bfly.lhotse.Fbank(), "ours", num_jobs=2, executor=pool)
    theirs = stored(lhotse.Fbank(), "theirs")
    for cut in theirs:
        assert ours[cut.id].features_type == "kaldi-fbank"
        assert_close(ours[cut.id].load_features(), cut.load_features())
    first, second = theirs[0], theirs[1]
    mixed = ours[first.id].mix(second, snr=10)
    assert_close(mixed.load_features(), first.mix(second, snr=10).load_features())


def test_features_on_the_fly(cuts):
    ours, theirs = (OnTheFlyFeatures(module.Fbank())(cuts) for module in (bfly.lhotse, lhotse))
    assert_close(ours[0], theirs[0])
    assert torch.equal(ours[1], theirs[1])


def test_mistakes_are_named():
    with pytest.raises(bfly.UnsupportedError, match="use_energy"):
        bfly.lhotse.Mfcc(lhotse.MfccConfig(use_energy=True))
    with pytest.raises(bfly.UnsupportedError, match="frame_shift"):
        bfly.lhotse.Fbank(lhotse.FbankConfig(frame_shift=0.03))
    with pytest.raises(bfly.InvalidError, match="must be a FbankConfig, not MfccConfig"):
        bfly.lhotse.Fbank(lhotse.MfccConfig())
    with pytest.raises(bfly.InvalidError, match="must be floats"):
        bfly.lhotse.Fbank().extract(np.zeros(800, np.int16), 16000)
    with pytest.raises(bfly.InvalidError, match="at 8000 Hz"):
        bfly.lhotse.WhisperFbank().extract(noise(800), 8000)
    with pytest.raises(bfly.InvalidError, match="one channel"):
        bfly.lhotse.WhisperFbank().extract(noise(2, 800), 16000)
