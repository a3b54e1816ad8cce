"""Angrist and Krueger's Table VII, with standard errors, beside linearmodels.

    python -m benchmarks.formula ak91.csv.gz

The file is their 1980 census sample of men born in 1930-39, with the columns lwage, educ, yob, qob and sob.
Our time runs from the data frame; the peer is handed its matrices ready made. It needs several gigabytes.
"""

import argparse
import warnings

import pandas as pd

import ivope_jax as iv
from benchmarks.harness import compare, peak_gigabytes, print_machine, timed

EFFECTS = "C(yob) + C(sob)"
INSTRUMENT = f"C(qob) * ({EFFECTS})"


def ours(census: pd.DataFrame) -> float:
    fit = iv.fit_formula(
        census,
        features=f"educ + {EFFECTS}",
        instrument=INSTRUMENT,
        action="educ",
        reward="lwage",
        method="two_stage",
    )
    effect = fit.evaluate({"13": 13, "12": 12}, discount=0).contrast("13", "12")
    assert effect.std_error[0] > 0
    return effect.value[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("census")
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    census = pd.read_csv(arguments.census)
    warnings.simplefilter("ignore", iv.IVOPEWarning)  # These instruments are famously weak.
    print_machine()
    timing = timed(lambda: ours(census), repeats=3)
    print(
        f"return to a year of school {timing.answer:.7f}; peak memory {peak_gigabytes():.2f} GB (target 1.5)"
    )
    print(f"ours {timing.warm:.3f} s warm, {timing.first:.2f} s first", flush=True)
    if arguments.no_peer:
        return

    from formulaic import model_matrix
    from linearmodels.iv import IV2SLS

    basis = pd.DataFrame(model_matrix(INSTRUMENT, census))
    excluded = basis.filter(like="qob")
    exogenous = basis.drop(columns=excluded.columns)
    del basis

    def peer() -> float:
        result = IV2SLS(census.lwage, exogenous, census.educ, excluded).fit(cov_type="robust")
        assert result.std_errors["educ"] > 0
        return result.params["educ"]

    name = f"Table VII: {len(census):,} rows, {excluded.shape[1]} instruments"
    compare(name, timing, timed(peer, repeats=0), target=10, rtol=1e-6)
    print(f"peak memory with the peer {peak_gigabytes():.2f} GB")


if __name__ == "__main__":
    main()
