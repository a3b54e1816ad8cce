import gc
import os

import jax
import pytest

from ivope_jax.checks.contract import CHECKS
from ivope_jax.core.methods.contract import METHODS

jax.config.update("jax_numpy_rank_promotion", "raise")
# The suite compiles hundreds of small programs, and runs each of them only briefly.
jax.config.update("jax_disable_most_optimizations", True)
_FLAGS = ["--xla_cpu_parallel_codegen_split_count=1"]
if jax.__version_info__ < (0, 11):
    _FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ["XLA_FLAGS"] = " ".join([*_FLAGS, os.environ.get("XLA_FLAGS", "")])


@pytest.fixture(autouse=True, scope="module")
def release_programs():
    """Each compiled program holds memory maps, of which Linux allows a process only 65,530."""
    yield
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
