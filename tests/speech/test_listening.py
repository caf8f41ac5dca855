"""A recording's features, against outside implementations."""

import numpy as np
import pytest
import python_speech_features
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import voices
from transformers import WhisperFeatureExtractor

from confide.data.loading import load_records
from confide.data.speech.listening import Listener, listener_of
from confide.data.speech.settings import Mfcc, Spectrogram, Speech
from confide.data.speech.spectra import LogMel, Mfccs
from confide.errors import ConfideError

KINDS = list(voices.FEATURES)


def sound(seconds, slow=0.5):
    return voices.voice(np.random.default_rng(0), slow, seconds).astype(np.float32)


def listener(kind):
    return listener_of(voices.study(kind).array_features["voice"])


def test_mfccs_agree_with_python_speech_features():
    theirs = python_speech_features.mfcc(sound(1), ceplifter=0, appendEnergy=False, winfunc=np.hamming)[:98].T
    np.testing.assert_allclose(Mfccs().plain(torch.tensor(sound(1))[None])[0], theirs, atol=1e-3)
    normalised = (theirs - theirs.mean(1, keepdims=True)) / theirs.std(1, keepdims=True)
    np.testing.assert_allclose(listener_of(Mfcc(kind="mfcc", windows=1))(sound(1)), normalised, atol=1e-3)


def test_the_image_network_sees_a_grey_log_spectrogram(tiny):
    power = python_speech_features.fbank(sound(1), nfilt=64, preemph=0, winfunc=np.hamming)[0][:98].T
    windows, picture = torch.tensor(sound(1))[None], torch.tensor(np.log(power)).float()
    np.testing.assert_allclose(LogMel.usual(64)(windows)[0], picture, atol=1e-2)
    with torch.no_grad():
        expected = tiny["spectrogram"]((picture.expand(1, 3, -1, -1) + 8) / 4)[0]
        np.testing.assert_allclose(listener("spectrogram").network(windows), expected, atol=1e-5)


def test_a_full_window_agrees_with_whisper_in_transformers(tiny):
    inputs = WhisperFeatureExtractor()(sound(30), sampling_rate=16_000, return_tensors="pt").input_features
    ours = listener_of(Speech(**voices.FEATURES["speech"] | {"seconds": 30})).network
    with torch.no_grad():
        expected = tiny["speech"].encoder(inputs).last_hidden_state[0].mean(0)
        np.testing.assert_allclose(ours(torch.tensor(sound(30))[None]), expected, atol=1e-4)


@given(st.integers(1, 10**6), st.integers(1, 5), st.integers(100, 4000))
def test_windows_cover_a_recording_of_any_length(samples, group, stride):
    starts = Listener(Mfccs(), 4000, group, stride).starts(samples).ravel()
    assert starts[0] == 0 and starts[-1] == max(0, samples - 4000)
    assert np.diff(starts).max(initial=0) <= stride


@pytest.mark.parametrize("kind", KINDS)
def test_the_gain_counts_for_nothing_and_the_end_of_a_recording_counts(tiny, kind):
    hear, whole = listener(kind), sound(3)
    np.testing.assert_allclose(hear(whole * 1e-3), hear(whole), atol=1e-3)
    other_end = np.concatenate([whole[:-3000], -whole[:-3001:-1]])
    assert np.abs(hear(other_end) - hear(whole)).max() > 1e-4


@pytest.mark.parametrize("kind", KINDS)
def test_a_recording_gives_the_same_bits_whoever_else_is_there(table, kind, tmp_path, monkeypatch):
    header, *rows = table.read_text().splitlines(True)
    found = []
    for chosen in (rows[:9], rows[8:2:-1], rows[5:6]):
        monkeypatch.setenv("CONFIDE_CACHE", str(tmp_path / str(len(chosen))))
        table.with_name("some.csv").write_text("".join([header, *chosen]))
        records = load_records(voices.study(kind), table.with_name("some.csv")).records
        values = records.arrays["voice"] if kind == "mfcc" else records.features
        found.append(values[chosen.index(rows[5])].tobytes())
    assert len(set(found)) == 1


def test_cached_vectors_are_reused_only_under_the_same_settings(table, monkeypatch):
    table.with_name("two.csv").write_text("".join(table.read_text().splitlines(True)[:3]))

    def vectors(**keys):
        study = voices.study("spectrogram", features={"voice": voices.FEATURES["spectrogram"] | keys})
        return load_records(study, table.with_name("two.csv")).records.features

    first = vectors()
    assert not np.array_equal(vectors(seconds=0.5), first)
    monkeypatch.delattr(Listener, "__call__")
    assert np.array_equal(vectors(), first)


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        (Spectrogram(kind="spectrogram", encoder="tiny/resnet"), "`width = 32`"),
        (Speech(kind="speech", encoder="tiny/whisper"), "`width = 16`"),
        (Spectrogram(kind="spectrogram", encoder="tiny/whisper"), "not a ResNet-18"),
        (Speech(kind="speech", encoder="tiny/resnet"), "holds no model"),
    ],
)
def test_the_wrong_network_is_named(tiny, feature, message):
    with pytest.raises(ConfideError, match=message):
        listener_of(feature)
