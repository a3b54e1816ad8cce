"""Reasons to doubt a corrected observed return. They are read off its weights and its scores."""

import numpy as np

from ..problems.observed.estimates import ObservedReturns
from ..problems.rare_events import event_size
from . import features, randomisation, strength, transitions, validity
from .contract import AUTOMATIC_LEVEL, Finding, check
from .rows import LEAST_CLUSTERS, dropped_from_model, few_clusters
from .small_samples import MOST_LEVERAGE
from .strength import WEAK_F
from .tails import LEAST_TAIL_SHARE, MOST_ROW_SHARE, MOST_WEIGHT_SKEWNESS, falls_slowly
from .uneven_weights import uneven_weights

# The Markov model is checked if it values this share of the discounted steps.
MATERIAL_TAIL = 0.02
_OF_THE_MODEL = ("relative_bias", "spectral_radius", "amplification", "coverage", "rate", "features_p_value")


@check(ObservedReturns, "evaluate")
def weak_nudge(estimates: ObservedReturns) -> Finding:
    """The nudge hardly moves the actions that an estimate changes."""
    found = estimates.judged.strength
    if not (rows := found < WEAK_F).any():
        return Finding(first_stage_f=found)
    return Finding(
        f"{strength.weakness_in_words(estimates, found, rows)} The nudge hardly moves the action, at least "
        "in some state, so the estimate and its interval may be far off."
        + " result.robust_set() allows for that."
        * (not estimates.two_way),
        first_stage_f=found,
    )


@check(ObservedReturns, "evaluate")
def few_episodes(estimates: ObservedReturns) -> Finding:
    """A handful of episodes carry the weight, as when a chance was tiny or a subgroup is small."""
    judged, units = estimates.judged, "clusters" if estimates.num_clusters else "rows"
    if few_clusters(estimates.problem.gross).warnings:
        return Finding()
    if (clusters := estimates.num_clusters or LEAST_CLUSTERS) < LEAST_CLUSTERS:
        return Finding(
            f"These values rest on only {clusters} cluster{'s' * (clusters > 1)}. With fewer than "
            f"{LEAST_CLUSTERS}, intervals may be too narrow. Take a larger subgroup."
        )
    rows = judged.leverage > MOST_LEVERAGE
    if not (rows := rows & estimates.identified & (judged.strength >= WEAK_F)).any():
        return Finding()
    return Finding(
        f"The standard error of {estimates.named(rows)} rests on only a handful of {units}, and is probably "
        "too small. Few were given the actions in question, or were followed for long enough. Merge rare "
        "actions, shorten the horizon, or log more."
    )


@check(ObservedReturns, "evaluate")
def split_episodes(estimates: ObservedReturns) -> Finding:
    """An episode's return lies in no one period, so it cannot be clustered by period."""
    if not estimates.study.clustering.ignores_a_way:
        return Finding()
    return Finding(
        "Most episodes cross the clusters of a column in cluster=, so these standard errors ignore it. They "
        "are for the logged periods, and leave out how other periods might differ. To cluster by period, "
        "evaluate at discount=0, or pass markov=True to iv.randomized."
    )


@check(ObservedReturns, "evaluate")
def spare_nudges(estimates: ObservedReturns) -> Finding:
    """The nudge has more levels than the action has terms, and they disagree."""
    study = estimates.study
    if (p_value := study.spare_p_value) >= AUTOMATIC_LEVEL:
        return Finding()
    return Finding(
        f"The nudge's levels disagree about what the action does (p = {p_value:.2g}). The features miss a "
        "curve in the action, the nudge acts on the reward directly, or effects differ between those whom "
        "different levels move. Give the action more terms, such as one for each of its levels."
    )


@check(ObservedReturns, "evaluate")
def heavy_returns(estimates: ObservedReturns) -> Finding:
    """As `heavy_tails`, for the scores of whole episodes."""
    judged, units = estimates.judged, estimates.num_clusters or estimates.study.episodes.rows.shape[1]
    slow = falls_slowly(judged.extremes, units) & ((judged.extremes**2).sum(axis=1) > LEAST_TAIL_SHARE)
    lone = judged.extremes[:, 0] ** 2 > MOST_ROW_SHARE
    rows = (slow | lone) & (np.abs(judged.lopsidedness) > MOST_WEIGHT_SKEWNESS)
    rows &= (judged.strength >= WEAK_F) & (judged.std_error > 1e-10 * np.abs(judged.value))
    others = few_episodes(estimates), uneven_weights(estimates.problem.gross)
    if not rows.any() or any(found.warnings for found in others):
        return Finding()
    cure = "Cap the reward at an amount chosen beforehand, or gather more rows."
    cure = "Gather more rows." if event_size(estimates.problem) else cure
    return Finding(
        f"A few extreme returns carry much of the variance of {estimates.named(rows)}. The interval may miss "
        f"on the side of extremes that the logs have yet to see, and the bootstrap is no better. {cure} "
        "An evenly randomised contrast suffers less."
    )


@check(ObservedReturns, "evaluate")
def markov_tail(estimates: ObservedReturns) -> Finding:
    """The checks on the randomisation, and those on the Markov model as far as it is used."""
    problem, (_, share) = estimates.problem.gross, estimates.study.shares
    found = list(randomisation.predictable_nudge(problem).warnings)
    if share >= MATERIAL_TAIL:
        of_tail = (
            *(strength.weak_instrument, strength.many_levels, validity.lasting_confounder),
            *(randomisation.selective_endings, randomisation.carry_over, dropped_from_model),
            *(features.unsettled_values, features.too_few_features),
        )
        doubts = [validity.overidentification(problem), *(one(estimates.by_model) for one in of_tail)]
        opening = f"After step {estimates.study.steps:,}, the Markov model values {share:.0%} of the whole."
        found += [f"{opening} {warning}" for doubt in doubts for warning in doubt.warnings]
    skipped = dict.fromkeys(
        _OF_THE_MODEL + transitions.TRANSITION_FIELDS, "these are corrected observed returns"
    )
    return Finding(*found, skipped=skipped)
