"""Run a release's public calls, and flatten what they return into named lists."""

import json
import warnings
from pathlib import Path

import numpy as np

import ivope_jax as iv
from ivope_jax.checks.contract import CHECKS

HERE = Path(__file__).parent


class Calls(dict):
    def add(self, function):
        self[function.__name__] = function
        return function

    def results(self, name):
        """Run one call, and return its results under names such as "clinic/values/cov"."""
        with warnings.catch_warnings(action="ignore", category=iv.IVOPEWarning):
            return flattened(name, self[name]())

    def record(self, file):
        lines = [
            f"{json.dumps(key)}: {json.dumps(x)}" for name in self for key, x in self.results(name).items()
        ]
        with (HERE / file).open("x") as output:
            output.write("{\n" + ",\n".join(lines) + "\n}\n")


def flattened(path, found):
    if isinstance(found, dict):
        return {
            key: x for part, inner in found.items() for key, x in flattened(f"{path}/{part}", inner).items()
        }
    return {path: sorted(found) if isinstance(found, set) else np.asarray(found, float).ravel().tolist()}


def fields(result, names):
    return {name: getattr(result, name) for name in names.split()}


def estimates(result):
    return fields(result, "value std_error")


def fired(result):
    """Return the checks whose warnings the result prints, by their names in the manual."""
    text, own = " ".join(str(result).split()), result._estimates
    found = own.problem.gross.findings | own.findings
    found |= own.by_model.findings if own.by_model else {}
    printed = {name for name, one in found.items() if any(x in text for x in one.warnings)}
    return {name for name in printed - {"markov_tail"} if CHECKS[name].occasion != "diagnostics"}


def judged(result):
    return estimates(result) | {"fired": fired(result)}


def resampled(result):
    """Return the spread of the draws, and their centre, in units of the analytic standard error."""
    bootstrap = result.bootstrap(600, seed=1)
    return {
        "bootstrap spread": bootstrap.std_error / result.std_error,
        "bootstrap centre": (np.nanmedian(bootstrap.draws, axis=0) - result.value) / result.std_error,
    }
