import threading
import time

import pytest

from fastbin._store import inventory


@pytest.fixture
def reread(monkeypatch):
    """The tensors whose content was read to check it."""
    names, agrees = [], inventory.Inventory._agrees
    monkeypatch.setattr(
        inventory.Inventory, "_agrees", lambda self, place: names.append(self.names[place]) or agrees(self, place)
    )
    return names


@pytest.fixture
def crowding(monkeypatch):
    """Slows a module's function down, and gives a list of how many threads were in it at each call."""

    def watch(module, name):
        function, inside, counts = getattr(module, name), set(), []

        def watched(*args):
            inside.add(threading.get_ident())
            time.sleep(0.05)
            counts.append(len(inside))
            inside.remove(threading.get_ident())
            return function(*args)

        monkeypatch.setattr(module, name, watched)
        return counts

    return watch
