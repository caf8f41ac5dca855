"""Who may download weights, and what is ever loaded. The hub here is a stand-in that copies a folder."""

import json
import os
import shutil
import sys

import pytest
from support import texts

import confide
from confide.analyses.pipeline import schedule_of
from confide.data.pretrained import weights
from confide.errors import ConfideError
from confide.study.pretrained import Pretrained


@pytest.fixture
def downloads(monkeypatch, pretrained_folder):
    """The calls that would have gone to the hub, on a computer that has no model and no chosen folder."""
    source, calls = pretrained_folder / texts.tiny(), []

    def download(name, **options):
        calls.append((name, options))
        return shutil.copytree(source, options["local_dir"]) if options["local_dir"] else source

    monkeypatch.delenv("CONFIDE_MODELS")
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setattr(
        "huggingface_hub.try_to_load_from_cache",
        lambda name, file, revision: str(source / file) if calls else None,
    )
    return calls


FROZEN = {"kind": "text", "encoder": "tiny/bert", "width": texts.WIDTH, "revision": "v1"}


def test_checking_downloads_nothing(downloads):
    tuned = texts.study({"kind": "tokens"}, model={"kind": "bert"}, training={"personal": "last"})
    for study in (texts.study(FROZEN), tuned):
        schedule_of(study)
        confide.check(study)
        with pytest.raises(ConfideError, match=r"confide\.fetch"):
            confide.check(study, texts.table(5))
    assert not downloads


def test_a_site_downloads_only_what_its_steward_approves(downloads, tmp_path):
    texts.table(20).write_csv(tmp_path / "rows.csv")
    cards = [confide.hub(tmp_path / "hub").init("127.0.0.1:8443")]
    cards += [
        confide.site(tmp_path / name).init(name, data=tmp_path / "rows.csv", patient="id") for name in "abc"
    ]
    confide.lead(tmp_path / "lead").init("lead")
    confide.lead(tmp_path / "lead").make_roster(cards, tmp_path / "roster.json")
    (steward := confide.site(tmp_path / "a")).join(tmp_path / "roster.json")
    study = texts.study(FROZEN, privacy={"epsilon": 1.0})
    assert steward.show(study)["pretrained"] == [{"name": "tiny/bert", "revision": "v1"}]
    with pytest.raises(ConfideError, match="cannot be approved"):
        steward.approve(texts.study(FROZEN))
    assert not downloads
    steward.approve(study)
    ((name, options),) = downloads
    assert (name, options["revision"], options["token"]) == ("tiny/bert", "v1", False)
    assert all(file.endswith((".json", ".safetensors")) for file in options["allow_patterns"])
    assert list(steward.home.path.glob("encodings/*"))
    steward.withdraw(["0-1"])
    assert not list(steward.home.path.glob("encodings/*"))


def test_a_chosen_folder_is_the_only_source(downloads, tmp_path, monkeypatch):
    monkeypatch.setenv("CONFIDE_MODELS", str(tmp_path))
    with pytest.raises(ConfideError, match=r"no model\.safetensors"):
        confide.fetch(texts.study(FROZEN))
    assert not downloads
    assert confide.fetch(texts.study(FROZEN), tmp_path) == [tmp_path / "tiny" / "bert@v1"]
    assert confide.check(texts.study(FROZEN), texts.table(5))["rows"] == 5


@pytest.mark.parametrize("name", ["../up", "/etc/x", "a/../b", "a/b/c", "https://host/a", "a", "a/b\n"])
def test_a_study_names_no_path_or_address(name):
    for keys in ({"encoder": name}, {"revision": f"{name}/.."}):
        with pytest.raises(ConfideError, match=r"features\.note"):
            texts.study(FROZEN | keys)


def test_a_models_own_code_is_never_run(pretrained_folder):
    folder = shutil.copytree(pretrained_folder / texts.tiny(), pretrained_folder / "tiny" / "custom")
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    settings = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(settings))
    with pytest.raises(ConfideError, match="without code of its own"):
        weights.transformer(Pretrained("tiny/custom"))
    assert not (folder / "ran").exists()
    assert os.environ["USE_HUB_KERNELS"] == "NO"


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    name = texts.tiny()
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ConfideError, match=r"pip install '\.\[text\]'"):
        weights.transformer(Pretrained(name))
