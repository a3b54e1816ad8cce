"""A subgroup's start in a formula fit, and the warning for a small one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from unchecked import unchecked

import ivope_jax as iv
from ivope_jax.checks.small_samples import small_subgroup

WORLD = iv.simulate.push()
LOGS = pd.DataFrame(WORLD.episodes(1500, 4, seed=0)).assign(fee=lambda x: np.float32([0.1, 0.3])[x.user % 2])
ROLES = {name: role for name, role in WORLD.columns.items() if name not in ("state", "instrument")}
AT = {"discount": 0.9, "horizon": 3}

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")


def saturated(logs, group):
    terms = f"0 + C({group}):C(habit):C({{}})"
    return iv.fit_formula(logs, features=terms.format("use"), instrument=terms.format("push"), **ROLES)


def numbers(fit, start):
    result = fit.evaluate({"always": 1}, start=start, **AT)
    return np.r_[result.value, result.std_error]


@pytest.mark.parametrize(("group", "value"), [("tier", "plus"), ("fee", 0.1)])
@pytest.mark.slow
def test_it_is_the_subgroups_first_states_with_more_error_than_if_they_were_known(group, value):
    fit, inside = saturated(LOGS, group), LOGS[group] == value
    counted, known = numbers(fit, {group: value}), numbers(fit, LOGS[inside & (LOGS.week == LOGS.week.min())])
    assert_allclose(counted[0], known[0], rtol=1e-10)
    assert counted[1] != pytest.approx(known[1], rel=1e-3)
    # The subgroups share no coefficient, so only the factor G / (G − 1) tells this from a fit to one of them.
    assert_allclose(counted, numbers(saturated(LOGS[inside], group), iv.FIRST_STATES), rtol=2e-3)


def test_an_empty_subgroup_is_refused_and_a_small_one_draws_a_warning():
    logs = LOGS.assign(tier=LOGS.tier.where(LOGS.user >= 9, "gold"))
    fit = iv.fit_formula(logs, features="use + tier + habit", instrument="push + tier + habit", **ROLES)
    with pytest.raises(iv.InputError, match="tier = 'iron', which no logged row has"):
        numbers(fit, {"tier": "iron"})
    assert "has only 9 clusters" in small_subgroup(unchecked(fit, 0.9, {"tier": "gold"})).warnings[0]


def test_a_subgroup_of_many_episodes_in_few_clusters_draws_it_too():
    logs = LOGS.assign(town=LOGS.user // 30, tier=LOGS.tier.where(LOGS.user >= 90, "gold"))
    gold = unchecked(iv.fit(logs, **WORLD.columns, cluster="town"), 0.9, {"tier": np.str_("gold")})
    assert "only 3 clusters" in small_subgroup(gold).warnings[0]


def test_a_subgroup_is_refused_where_episodes_have_no_known_beginning():
    roles = {"state": ["tier", "habit"], "action": ["use"], "instrument": ["tier", "habit", "push"]}
    roles |= {"reward": "spend", "next_state": ["tier", "habit"], "episode": "user"}
    for fit in (iv.fit([LOGS], **roles, time="week"), iv.fit_cells(iv.summarize(LOGS, **roles))):
        with pytest.raises(iv.InputError, match="does not know where they begin"):
            numbers(fit, {"tier": "plus"})
