import pytest
from docs.pages import ROOT


@pytest.fixture
def computer(tmp_path, monkeypatch):
    """An empty folder to work in, with the examples and a home of its own."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path
