"""A quick, seeded part of the coverage study."""

import pytest

from benchmarks import coverage
from ivope_jax.simulate import tabular

pytestmark = pytest.mark.slow


def test_every_interval_covers_when_the_instrument_is_strong(monkeypatch):
    monkeypatch.setattr(coverage, "REPLICATES", 128)
    shares = coverage.study(coverage.Case(tabular(ending=0.1), 3000), 300)
    # The Monte Carlo error is 1.3 points. Standard errors too small by a quarter would cover 86%.
    for kind in ("usual", "bootstrap", "simultaneous"):
        assert shares[kind] == pytest.approx(0.945, abs=0.035), kind
    assert shares["robust"] > 0.91 and shares["best"] > 0.91 and shares["warned"] < 0.05
