import pytest

from host.gpu import toy


@pytest.fixture(autouse=True)
def _toy_operators(monkeypatch):
    toy.install(monkeypatch.setattr)
