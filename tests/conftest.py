import gc
import os
from pathlib import Path

import jax
import pandas as pd
import pytest

REFERENCE_DATA = Path(__file__).parents[2] / "shared" / "data"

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


@pytest.fixture(scope="session")
def reference_data():
    """Load a real data set with known results, by file name."""

    def load(name):
        if not (REFERENCE_DATA / name).exists():
            pytest.skip(f"the reference data {name} is not beside the checkout")
        return pd.read_csv(REFERENCE_DATA / name)

    return load
