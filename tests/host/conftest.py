import logging

import pytest

from tercel.host import logger, plugin


@pytest.fixture
def requests(monkeypatch):
    """The names of the requests that the native plugin makes of the compiler."""
    seen = []

    def recording(name, handler):
        return lambda request: seen.append(name) or handler(request)

    for name, handler in list(plugin._HANDLERS.items()):
        monkeypatch.setitem(plugin._HANDLERS, name, recording(name, handler))
    return seen


@pytest.fixture
def logged(caplog, monkeypatch):
    """A function that returns the level and text of each line logged, as in a process that has seen no model."""
    monkeypatch.setattr(logger, "_warned_about", set())
    return lambda: [
        (logging.getLevelName(level), text) for name, level, text in caplog.record_tuples if name == "tercel"
    ]
