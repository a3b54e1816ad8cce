"""Clustered standard errors, the bootstrap and robust sets all need many clusters."""

from ..problems.problem import Problem
from .contract import Finding, check

FEW_CLUSTERS = 30


@check(Problem, "fit")
def few_clusters(problem: Problem) -> Finding:
    clusters = problem.engine.num_clusters
    if clusters is None or clusters >= FEW_CLUSTERS:
        return Finding()
    cure = " Raise cluster_buckets=." if clusters == problem.facts.cluster_buckets else ""
    return Finding(
        f"There are only {clusters} clusters{' in one of the two ways' * problem.two_way}. With fewer than "
        f"{FEW_CLUSTERS}, standard errors are unreliable and tend to be too small.{cure}"
    )
