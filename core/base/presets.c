/* The presets. A released one never changes: a new definition gets a new name. Settings that a
 * row leaves out have their neutral value. */
#include "core/base/settings.h"

enum {
    MEL = BFLY_MEL | BFLY_SPECTRUM,
    WELCH = BFLY_WELCH_OUTPUTS,
};

#define WHISPER                                                                                    \
    "feature-rate=16000 n-fft=400 win=400 hop=160 window=hann edges=reflect drop-last=on "         \
    "fmax=8000 mel-norm=area log=log10 log-floor=1e-10 clamp=clip clamp-range=8 shift=4 "          \
    "divisor=4 "
#define KALDI                                                                                      \
    "feature-rate=16000 n-fft=512 win=400 hop=160 align=left detrend=mean preemphasis=0.97 "       \
    "fmin=20 mel-scale=htk mel-sides=mel log=ln log-floor=0x1p-23 "

/* For each kind of output but mel, the first row that fits is the default. */
const bfly_preset bfly_preset_table[] = {
    {"stft", BFLY_SPECTRUM, "Periodic Hann with no padding; the default for spectra", "window=hann",
     BFLY_NO_CHOICE},

    {"whisper", MEL, "Whisper, tiny to large-v2", WHISPER "n-mels=80", BFLY_NO_CHOICE},
    {"whisper-128", MEL, "Whisper large-v3 and turbo", WHISPER "n-mels=128", BFLY_NO_CHOICE},
    {"kaldi", MEL, "Kaldi fbank without dither, on samples at 16-bit scale",
     KALDI "input-scale=32768 window=povey n-mels=80", BFLY_FIRST_CHANNEL},
    {"icefall", MEL, "Kaldi fbank as icefall, lhotse and sherpa-onnx set it",
     KALDI "window=povey edges=mirror n-mels=80 fmax=-400", BFLY_FIRST_CHANNEL},
    {"ast", MEL, "Audio Spectrogram Transformer, with AudioSet's mean and deviation",
     KALDI "window=hann-symmetric n-mels=128 shift=4.2677393 divisor=9.1379948",
     BFLY_FIRST_CHANNEL},
    {"nemo", MEL, "NeMo and Parakeet, normalised per band",
     "feature-rate=16000 n-fft=512 win=400 hop=160 window=hann-symmetric edges=zeros drop-last=on "
     "preemphasis=0.97 preemphasis-span=clip n-mels=80 mel-norm=area log=ln log-offset=0x1p-24 "
     "normalize=per-mel",
     BFLY_NO_CHOICE},
    {"librosa", MEL, "librosa's melspectrogram, then power_to_db",
     "feature-rate=22050 n-fft=2048 hop=512 window=hann edges=zeros n-mels=128 mel-norm=area "
     "log=db log-floor=1e-10 clamp=clip clamp-range=80",
     BFLY_NO_CHOICE},
    {"torchaudio", MEL, "torchaudio's MelSpectrogram, with no logarithm",
     "feature-rate=16000 n-fft=400 hop=200 window=hann edges=reflect n-mels=128 mel-scale=htk",
     BFLY_NO_CHOICE},
    {"hifigan", MEL, "HiFi-GAN and the vocoders that follow it",
     "feature-rate=22050 n-fft=1024 hop=256 window=hann edges=reflect pad=same kind=magnitude "
     "magnitude-epsilon=1e-9 n-mels=80 fmax=8000 mel-norm=area log=ln log-floor=1e-5",
     BFLY_NO_CHOICE},
    {"vocos", MEL, "The Vocos vocoder",
     "feature-rate=24000 n-fft=1024 hop=256 window=hann edges=reflect kind=magnitude n-mels=100 "
     "mel-scale=htk log=ln log-floor=1e-7",
     BFLY_NO_CHOICE},
    {"rlx", MEL, "Whisper's scale with a floor per frame, so that it streams exactly",
     "feature-rate=16000 n-fft=512 hop=160 window=hann n-mels=80 log=log10 log-floor=1e-10 "
     "clamp=frame clamp-range=8 shift=4 divisor=4",
     BFLY_NO_CHOICE},

    {"scipy", WELCH, "scipy.signal.welch; the default for Welch and peaks",
     "n-fft=256 align=left window=hann detrend=mean scaling=density k=16", BFLY_NO_CHOICE},
    {"rlx", WELCH, "The first 8 segments, with no detrending and no density factor",
     "n-fft=256 align=left window=hann-symmetric max-segments=8 k=16", BFLY_NO_CHOICE},
};

const size_t bfly_preset_count = BFLY_COUNT(bfly_preset_table);
