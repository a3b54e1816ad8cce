import gc
import os

import jax
import pytest

from ivope_jax.checks.contract import CHECKS
from ivope_jax.core.methods.contract import METHODS

jax.config.update("jax_numpy_rank_promotion", "raise")
# Each program holds about a hundred memory maps, of which Linux allows a process only 65,530.
MOST_LIVE_PROGRAMS = 300


def pytest_addoption(parser):
    parser.addoption(
        "--unoptimised", action="store_true", help="compile faster, to programs that users never get"
    )


def pytest_configure(config):
    if config.getoption("unoptimised"):
        jax.config.update("jax_disable_most_optimizations", True)
        flags = ["--xla_cpu_parallel_codegen_split_count=1", os.environ.get("XLA_FLAGS", "")]
        if jax.__version_info__ < (0, 11):
            flags.append("--xla_cpu_use_fusion_emitters=false")
        os.environ["XLA_FLAGS"] = " ".join(flags)


def pytest_collection_finish():
    """Tracing makes millions of objects, and each collection would otherwise walk every imported library."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(autouse=True, scope="module")
def share_programs_while_they_fit():
    yield
    if len(jax.devices()[0].client.live_executables()) > MOST_LIVE_PROGRAMS:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def restore_the_registries():
    """Forget the methods and checks that a test, or an example in the manual, has registered."""
    saved = [(registry, dict(registry)) for registry in (METHODS, CHECKS)]
    yield
    for registry, entries in saved:
        registry.clear()
        registry.update(entries)


@pytest.fixture
def two_stages(monkeypatch):
    """Let every fit be the paper's, as its references are."""
    monkeypatch.setattr("ivope_jax.problems.choice.STRONG_F", 0)
    monkeypatch.setattr("ivope_jax.problems.choice.SOUND_BIAS", float("inf"))
