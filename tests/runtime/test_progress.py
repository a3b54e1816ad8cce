"""A single long step shows that it is still running."""

import sys
import threading

from ivope_jax.runtime import progress


class Terminal:
    def __init__(self):
        self.text, self.redrawn = "", threading.Event()

    def write(self, text):
        self.text += text
        if self.text.count("Fitting") >= 2:
            self.redrawn.set()

    def flush(self):
        pass

    def isatty(self):
        return True


def test_the_clock_runs_without_updates_and_inner_bars_stay_silent(monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0.01)
    monkeypatch.setattr(progress, "TICK", 0.01)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress.progress("Fitting"), progress.progress("Inner", 2):
        assert terminal.redrawn.wait(60)
    assert "Inner" not in terminal.text
    with progress.progress("Next") as bar:
        assert not bar.disable
