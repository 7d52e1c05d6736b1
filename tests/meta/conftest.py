import pytest


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("ALANSIM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
