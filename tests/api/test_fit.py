"""The labelled layer, end to end."""

import pickle
import warnings
from functools import partial

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from by_hand import interval
from numpy.testing import assert_allclose
from reference import A, S, closed_form, one_hot_features, random_problem, random_rows

import ivope_jax as iv

ROWS = random_rows()
FEATURES, POLICY, START = random_problem()
STATES, ACTIONS = np.array(["a", "b", "c", "d", ""]), np.array(["high", "low", "none"])
LOGS = {
    "stage": STATES[ROWS.state],
    "dose": ACTIONS[ROWS.action],
    "nudge": ROWS.instrument,
    "relief": ROWS.reward,
    "next": STATES[ROWS.next_state],
    "done": ROWS.next_state == S,
    "ward": np.arange(len(ROWS.reward)) % 60,
}
COLUMNS = {"state": "stage", "action": "dose", "instrument": ["stage", "nudge"], "reward": "relief"}
COLUMNS |= {"next_state": "next", "terminal": "done", "method": "two_stage"}
POLICIES = {"mixed": POLICY, "high": "high"}
TABLES = [POLICY, np.eye(A)[np.zeros(S, int)]]
AT = {"discount": 0.9, "start": START}


def expected(features=None, rows=ROWS, start=START):
    """Return the values of POLICIES, and their influence functions over the number of rows."""
    features = one_hot_features() if features is None else features
    values, _, h = zip(*(closed_form(rows, features, table, 0.9, start) for table in TABLES), strict=True)
    return np.array(values), np.array(h) / len(rows.reward)


@pytest.fixture(scope="module")
def result():
    return iv.fit(LOGS, **COLUMNS).evaluate(POLICIES, **AT)


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_any_table_gives_the_closed_form_in_float64(table):
    with warnings.catch_warnings(action="error"):
        # In these logs the nudge does act on the reward.
        warnings.filterwarnings("ignore", "Hansen's J test rejects")
        fit = iv.fit(table(LOGS), **COLUMNS)
        result = fit.evaluate(POLICIES, **AT)
    values, h = expected()
    assert (fit.states, fit.actions, fit.num_rows) == (tuple("abcd"), tuple(ACTIONS), 3000)
    assert list(result.names) == ["mixed", "high"] and isinstance(result.value, np.ndarray)
    assert_allclose(result.value, values, rtol=1e-11)
    assert_allclose(result.std_error, np.linalg.norm(h, axis=1), rtol=1e-10)
    assert not jax.config.jax_enable_x64


def test_covariance_contrasts_and_intervals(result):
    values, h = expected()
    assert_allclose(result.cov(), h @ h.T, rtol=1e-9)
    contrast = result.contrast(["mixed", "high"], "high")
    assert list(contrast.names) == ["mixed - high", "high - high"]
    assert_allclose(contrast.value, values - values[1], atol=1e-10)
    assert_allclose(contrast.std_error, np.linalg.norm(h - h[1], axis=1), atol=1e-10)
    assert_allclose(
        result.conf_int(0.9).T, np.transpose([*map(partial(interval, level=0.9), values, h)]), rtol=1e-3
    )


def test_covariance_in_blocks_of_one_row(monkeypatch):
    monkeypatch.setattr("ivope_jax.runtime.covariance.BLOCK_ENTRIES", 1)
    _, h = expected()
    assert_allclose(iv.fit(LOGS, **COLUMNS).evaluate(POLICIES, **AT).cov(), h @ h.T, rtol=1e-9)


def test_clusters_sum_the_influence_and_use_t():
    result = iv.fit(LOGS, **COLUMNS, cluster="ward").evaluate(POLICIES, **AT)
    values, h = expected()
    sums = np.array([np.bincount(LOGS["ward"], row) for row in h])
    assert_allclose(result.cov(), sums @ sums.T * 60 / 59, rtol=1e-9)
    assert_allclose(result.conf_int(), [*map(interval, values, sums * np.sqrt(60 / 59))], rtol=1e-3)


def test_state_values_have_their_joint_law(result):
    by_start = [expected(start=start) for start in np.eye(S)]
    h = np.array([h[0] for _, h in by_start])
    states = result.state_values("mixed")
    assert list(states.names) == list("abcd")
    assert_allclose(states.value, [values[0] for values, _ in by_start], rtol=1e-10)
    assert_allclose(states.cov(), h @ h.T, rtol=1e-8)
    actions = result.action_values("mixed")
    assert actions.names[1] == ("a", "low")
    assert_allclose((actions.value.reshape(S, A) * POLICY).sum(axis=1), states.value, rtol=1e-10)


def test_features_coefficients_and_the_way_to_the_core():
    features = FEATURES.copy()
    # A caller's 32-bit code has seen this very array, and later overwrites it.
    closure = jax.jit(lambda x: jax.jit(jax.numpy.add)(features, x))
    closure(1.0)
    fit = iv.fit(LOGS, **COLUMNS, features=features, states=list("abcd"), actions=list(ACTIONS))
    features[:] = 0
    result = fit.evaluate(POLICIES, **AT)
    assert_allclose(result.value, expected(FEATURES)[0], rtol=1e-10)
    theta = result.coefficients("mixed").value
    assert_allclose(result.action_values("mixed").value, (FEATURES @ theta).ravel(), rtol=1e-9)
    assert_allclose(START @ result.state_values("mixed").value, result.value[0], rtol=1e-10)
    with jax.enable_x64(True):
        model = iv.core.fit(*fit.to_core())
        assert_allclose(fit.coefficients().value, iv.core.reward_coefficients(model), rtol=1e-9)


def test_the_summary_shows_the_naive_estimate_which_is_lstd_q(result):
    naive = iv.fit(LOGS, **COLUMNS).naive().evaluate(POLICIES, **AT)
    values, h = expected(rows=iv.core.Transitions(**{**vars(ROWS), "instrument": ROWS.action}))
    assert_allclose(naive.value, values, rtol=1e-10)
    assert_allclose(naive.std_error, np.linalg.norm(h, axis=1), rtol=1e-9)
    line = next(line for line in result.summary().splitlines() if line.startswith("high"))
    shown = [float(entry) for entry in line.split()[1:]]
    assert_allclose([shown[0], shown[4]], [result.value[1], values[1]], atol=1e-3)


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_to_frame(result, backend):
    frame = result.action_values("high").to_frame(backend)
    assert type(frame).__module__.startswith(backend) and frame.shape == (S * A, 5)
    assert_allclose(np.asarray(result.to_frame(backend)["high"]), result.conf_int()[:, 1])


def test_results_cannot_be_changed(result):
    result.value[0] = 1e9
    assert result.value[0] < 1e3
    with pytest.raises(AttributeError):
        iv.fit(LOGS, **COLUMNS).states = ()


def test_a_fit_sent_to_another_worker_keeps_its_precision(result):
    fit = iv.fit(LOGS, **COLUMNS)
    fit.evaluate(POLICIES, **AT)
    assert_allclose(pickle.loads(pickle.dumps(fit)).evaluate(POLICIES, **AT).value, result.value, rtol=1e-14)


def test_labels_stay_text_in_html():
    result = iv.fit(LOGS, **COLUMNS).evaluate({"<b>$1 & $2": "high"}, **AT)
    for page in (result._repr_html_(), result.summary()._repr_html_()):
        assert "&lt;b&gt;" in page and "<b>$" not in page and "$" not in page


def test_more_policies_than_a_batch_holds():
    tables = np.random.default_rng(0).dirichlet(np.ones(A), size=(70, S))
    result = iv.fit(LOGS, **COLUMNS).evaluate(tables, **AT)
    for row in (0, 63, 64, 69):
        assert_allclose(
            result.value[row], closed_form(ROWS, one_hot_features(), tables[row], **AT)[0], rtol=1e-10
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward": "profit"}, "profit"),
        ({"ridge": -1}, "ridge"),
        ({"method": "liml"}, "two_stage"),
        ({"transitions": None}, "transitions"),
        ({"mesh": 4}, "mesh"),
    ],
)
def test_bad_options_of_fit(options, message):
    with pytest.raises(iv.InputError, match=message):
        iv.fit(LOGS, **COLUMNS | options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"discount": 1.1}, r"discount.*\[0, 1\]"),
        ({"discount": np.nan}, "discount"),
        ({"discount": [0.5, 0.9]}, "one number"),
        ({"horizon": 0}, "horizon"),
        ({"horizon": 2.5}, "horizon"),
        ({"start": None}, "start"),
        ({"policies": {"p": "huge"}}, "huge"),
        ({"policies": {"p": POLICY / 2}}, "sum"),
        ({"unidentified": "skip"}, "unidentified"),
    ],
)
def test_bad_arguments_of_evaluate(arguments, message):
    with pytest.raises(iv.InputError, match=message):
        iv.fit(LOGS, **COLUMNS).evaluate(**{"policies": POLICIES} | AT | arguments)


def test_bad_arguments_of_results(result):
    for call, message in [
        (lambda: result.conf_int(95), "level"),
        (lambda: result.contrast("mixed", "other"), "'other'.*'mixed'"),
        (lambda: result.contrast("mixed", "high").state_values("mixed - high"), "not policies"),
        (lambda: result.to_frame("excel"), "backend"),
    ]:
        with pytest.raises(iv.InputError, match=message):
            call()


def test_a_future_needs_next_states_and_an_undiscounted_sum_needs_endings():
    with pytest.raises(iv.InputError, match="next_state="):
        iv.fit(LOGS, **COLUMNS | {"next_state": None, "terminal": None}).evaluate(POLICIES, **AT)
    endless = iv.fit(LOGS | {"next": STATES[ROWS.next_state % S]}, **COLUMNS | {"terminal": None})
    with pytest.raises(iv.NotIdentifiedError, match="'mixed'.*never ends"):
        endless.evaluate(POLICIES, discount=1, start="a")


def test_what_is_not_identified_is_named():
    logs = LOGS | {"dose": np.where((ROWS.state == 2) & (ROWS.action == 0), "low", LOGS["dose"])}
    fit, policies = iv.fit(logs, **COLUMNS), {"low": "low", "high": "high"}
    with pytest.raises(iv.NotIdentifiedError, match=r"'high'.*no row for \(state, action\) \('c', 'high'\);"):
        fit.evaluate(policies, **AT)
    with pytest.warns(iv.IVOPEWarning, match="'high'"):
        assert np.isnan(fit.evaluate(policies, **AT, unidentified="nan").value).tolist() == [False, True]
    with pytest.warns(iv.IVOPEWarning, match="'high'.*ridge"):
        assert np.isfinite(iv.fit(logs, **COLUMNS, ridge=1e-4).evaluate(policies, **AT).value).all()
    with pytest.raises(iv.NotIdentifiedError, match="5 levels for 12 features"):
        iv.fit(LOGS, **COLUMNS | {"instrument": "nudge"}).evaluate(policies, **AT)


def test_a_state_reached_only_through_confounded_transitions_counts_as_reached():
    # The frail never take the high dose and always get worse, so no row of that dose shows where they go.
    frail = (ROWS.state == 3) | (np.arange(3000) % 3 == 0)
    dose = np.where(frail, ACTIONS[1 + ROWS.instrument % 2], ACTIONS[ROWS.instrument % 3])
    logs = LOGS | {"dose": dose, "next": np.where(frail, "d", "a"), "done": np.zeros(3000, bool)}
    for horizon in (None, 3):
        with pytest.raises(iv.NotIdentifiedError, match=r"\('d', 'high'\)"):
            iv.fit(logs, **COLUMNS).evaluate({"high": "high"}, discount=0.9, start="a", horizon=horizon)


def test_a_date_as_a_feature_is_refused_and_not_ignored():
    features = np.dstack(
        [FEATURES[:, :, :5] / FEATURES[:, :, :5].sum(axis=2, keepdims=True), np.zeros((S, A))]
    )
    features[:, :, 5] = 1.7e9 + np.arange(S)[:, None]
    fit = iv.fit(LOGS, **COLUMNS, features=features, states=list("abcd"), actions=list(ACTIONS))
    with pytest.raises(iv.NotIdentifiedError, match="Subtract a typical value"):
        fit.evaluate(POLICIES, discount=0, start="d")


def test_with_features_a_policy_must_take_an_action_that_was_seen_to_end():
    logs = LOGS | {"next": STATES[ROWS.next_state % S], "done": LOGS["done"] & (ROWS.action > 0)}
    fit = iv.fit(logs, **COLUMNS, features=FEATURES, states=list("abcd"), actions=list(ACTIONS))
    with pytest.raises(iv.NotIdentifiedError, match="'high' the fitted process never ends"):
        fit.evaluate(POLICIES, discount=1, start="a")


def test_unused_labels_and_a_precrossed_instrument_change_nothing(result):
    logs = LOGS | {"both": ROWS.state * 10 + ROWS.instrument}
    labels = {"states": list("zdcba"), "actions": ["none", "other", "high", "low"]}
    fit = iv.fit(logs, **COLUMNS | {"instrument": "both"}, **labels)
    other = fit.evaluate({"high": "high"}, discount=0.9, start=dict(zip("abcd", START, strict=True)))
    assert_allclose([other.value[0], other.std_error[0]], [result.value[1], result.std_error[1]], rtol=1e-10)
    with pytest.warns(iv.IVOPEWarning, match="'z'"):
        assert_allclose(
            other.state_values("high").value[:0:-1], result.state_values("high").value, rtol=1e-10
        )


def test_sparse_cells_give_the_same_results(result, monkeypatch):
    monkeypatch.setattr("ivope_jax.data.cells.to_core.ALWAYS_A_GRID", 0)
    monkeypatch.setattr("ivope_jax.data.cells.to_core.LARGEST_GRID", 0)
    monkeypatch.setattr("ivope_jax.runtime.scores.MOST_SCORED", 0)
    sparse = iv.fit(LOGS, **COLUMNS).evaluate(POLICIES, **AT)
    assert type(sparse._estimates.problem.engine.source.summary).__name__ == "CellList"
    assert_allclose(sparse.cov(), result.cov(), rtol=1e-9)
    for name in ("value", "std_error", "identified", "ends", "strength", "bias", "mean_leverage"):
        found, dense = (getattr(each._estimates.assessment, name) for each in (sparse, result))
        assert_allclose(found, dense, rtol=1e-8, err_msg=name)


def test_a_problem_too_large_is_refused():
    many = {"s": np.arange(200_000) % 20_000, "a": np.arange(200_000) // 100_000, "r": np.ones(200_000)}
    with pytest.raises(iv.InputError, match="limit.*features="):
        iv.fit(many, state="s", action="a", instrument=["s", "a"], reward="r", next_state="s")


def test_the_reward_is_no_instrument_but_its_lag_may_be():
    rng = np.random.default_rng(0)
    logs = dict(zip("zar", rng.integers(2, size=(3, 400)), strict=True))
    logs |= {"user": np.arange(400) // 4, "step": np.arange(400) % 4}
    roles = {"action": "a", "reward": "r", "episode": "user", "time": "step", "censored": "keep"}
    for instrument in ("r", ["z", "r"]):
        with pytest.raises(iv.InputError, match="instrument= names the reward, 'r'"):
            iv.fit(logs, instrument=instrument, **roles)
    iv.fit(logs, instrument=["z", iv.lag("r")], **roles)
