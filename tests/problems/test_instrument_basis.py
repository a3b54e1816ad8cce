"""Finite states with an instrument that is a basis, through the labelled layer."""

import pickle

import numpy as np
import pandas as pd
import pytest
from linearmodels.iv import IV2SLS
from numpy.testing import assert_allclose
from scipy import sparse

import ivope_jax as iv
from ivope_jax.data.cells.instrument_basis import InstrumentBasis

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

WORLD = iv.simulate.tabular(num_states=4, num_actions=2, num_levels=3, ending=0.15)
LOGS = pd.DataFrame(WORLD.episodes(500, 8))
AT = {"discount": 0.9, "start": WORLD.start}
SHARED = np.random.default_rng(0).normal(size=(4, 2, 3))


class Dummies(InstrumentBasis):
    """A sparse column for each state and nudge, which spans what crossing them does."""

    def matrix(self, rows, state):
        nudge = np.nan_to_num(np.asarray(rows.columns.raw["nudge"])).astype(int)
        return sparse.eye_array(12, format="csr")[3 * state.codes + nudge]


class Shifted(InstrumentBasis):
    def matrix(self, rows, state):
        return sparse.coo_matrix(np.ones((len(state.codes) + 1, 1)))


def both(logs=LOGS, **options):
    return [
        iv.fit(logs, **WORLD.columns | options | change)
        for change in ({"instrument": Dummies(("nudge",))}, {})
    ]


def assert_alike(results, *names, rtol=1e-8):
    for name in names or ("value", "std_error"):
        assert_allclose(*(getattr(result, name) for result in results), rtol=rtol, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"cluster": "episode", "features": SHARED}, {"method": "jackknife"}, {"method": "efficient"}],
    ids=["clusters and features", "jackknife", "efficient"],
)
@pytest.mark.usefixtures("two_stages")
def test_dummies_give_what_levels_give(options):
    holed = LOGS.assign(nudge=LOGS.nudge.where(LOGS.index % 97 > 0))
    assert_alike(
        [fit.evaluate(WORLD.policies, **AT) for fit in both(holed, missing="drop", **options)], rtol=1e-7
    )


@pytest.mark.slow
def test_every_analysis_works():
    fits = both(cluster="episode")
    results = [fit.evaluate(WORLD.policies, **AT) for fit in fits]
    assert_alike([result.state_values("first") for result in results])
    assert_alike([result.action_values("last") for result in results])
    assert_alike([fit.evaluate(WORLD.policies, **AT, horizon=3) for fit in fits])
    assert_alike([fit.naive().evaluate(WORLD.policies, **AT) for fit in fits])
    assert_alike([result.bootstrap(30) for result in results], "draws")
    assert_alike([result.diagnostics() for result in results], "amplification", "coverage", "spectral_radius")
    assert_alike(
        [fit.diagnostics() for fit in fits],
        "j_statistic",
        "num_levels",
        "rank",
        rtol=1e-6,
    )
    sets = [result.robust_set(homoskedastic=True)["first"].intervals for result in results]
    assert_allclose(*sets, rtol=1e-8)
    assert "Instrument columns: 12" in str(fits[0]) and "no instrument" in results[0].summary()
    assert pickle.loads(pickle.dumps(fits[0])).num_rows == len(LOGS)


def test_a_continuous_instrument_is_linearmodels_regression():
    rng = np.random.default_rng(1)
    state, (tax, hidden) = rng.integers(2, size=3000), rng.normal(size=(2, 3000))
    action = (tax + hidden > 0) * 1
    logs = {"s": state, "a": action, "tax": 2000 + tax, "both": state * tax, "r": state + action + hidden}
    logs["next"] = (rng.random(3000) < 0.3 + 0.4 * action) * 1
    basis = InstrumentBasis(("s", "tax", "both"))
    fit = iv.fit(logs, state="s", action="a", instrument=basis, reward="r", next_state="next")
    theta = fit.evaluate({"treat": 1}, discount=0.9, start=0).action_values("treat")

    regressors = np.eye(4)[2 * state + action] - 0.9 * np.eye(4)[2 * logs["next"] + 1]
    peer = IV2SLS(logs["r"], None, regressors, np.column_stack([tax**0, state, tax, state * tax])).fit()
    assert_allclose([theta.value, theta.std_error], [peer.params, peer.std_errors], rtol=1e-8)


def test_what_a_basis_cannot_do_is_refused():
    options = WORLD.columns | {"instrument": Dummies(("nudge",))}
    for call, message in [
        (lambda: iv.fit(LOGS, **options | {"instrument": Shifted(("nudge",))}), "has shape"),
        (
            lambda: iv.fit(LOGS.assign(x=np.inf), **options | {"instrument": InstrumentBasis(("x",))}),
            "not finite",
        ),
        (lambda: iv.fit([LOGS], **options), "all the logs in one table"),
        (lambda: iv.summarize(LOGS, **options), "no cell table"),
        (lambda: iv.fit(LOGS, **options).plot(), "finitely many actions and levels"),
        (
            lambda: iv.fit(LOGS, **options | {"instrument": InstrumentBasis(("nudge",))}).evaluate(
                {"a": 0}, **AT
            ),
            "rank 2 of 8",
        ),
    ]:
        with pytest.raises((iv.InputError, iv.NotIdentifiedError), match=message):
            call()
