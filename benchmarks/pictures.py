"""Draw the picture of the README."""

from pathlib import Path

import matplotlib.pyplot as plt

import ivope_jax as iv

if __name__ == "__main__":
    world = iv.simulate.clinic()
    logs, at = world.sample(20_000, seed=0), {"discount": 0.9, "start": "moderate"}
    policies = {"high": "high", "low": "low"}
    figure, ax = plt.subplots(figsize=(6.4, 2.3), layout="constrained")
    iv.fit(logs, **world.columns).evaluate(policies, **at).plot(ax=ax)
    truth = [world.value(policy, **at) for policy in policies.values()]
    marks = ax.plot(truth, ax.get_yticks(), "k*", markersize=10)
    legend = ax.get_legend()
    labels = [*(text.get_text() for text in legend.get_texts()), "truth"]
    above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1)}
    ax.legend([*legend.legend_handles, *marks], labels, ncols=3, frameon=False, **above)
    figure.savefig(Path(__file__).parents[1] / "docs" / "clinic.png", dpi=130)
