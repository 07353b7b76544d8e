import pytest


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch, without_pixels):
    monkeypatch.chdir(tmp_path)
