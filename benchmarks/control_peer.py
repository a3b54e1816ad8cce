"""d3rlpy's fitted Q evaluation. It runs in an environment of its own, which needs no ivope_jax.

python -m benchmarks.control_peer task logs.npz answer.json
"""

import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import d3rlpy
import numpy as np
import torch

from .control_tasks import DISCOUNT, RANDOMNESS, TASKS, Task

STEPS = 4000
# With the default of 100, values would look only 40 steps ahead.
TARGET_INTERVAL = 5


def value(task: Task, logs: dict[str, np.ndarray], randomness: float) -> float:
    centre, unit, rng = logs["state"].mean(axis=0), logs["state"].std(axis=0), np.random.default_rng(0)
    states, last = (logs["state"] - centre) / unit, np.append(logs["time"][1:] == 0, True)
    dataset = d3rlpy.dataset.MDPDataset(
        states.astype(np.float32),
        logs["action"],
        (task.reward_scale * logs["reward"]).astype(np.float32),
        terminals=logs["done"],
        timeouts=last & ~logs["done"],
        action_space=d3rlpy.ActionSpace.DISCRETE,
        action_size=len(task.actions),
    )

    def draw(batch: torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(task.act(randomness, centre + unit * batch.numpy(), rng))

    config = d3rlpy.ope.FQEConfig(
        learning_rate=1e-2,
        batch_size=128,
        optim_factory=d3rlpy.optimizers.AdamFactory(
            lr_scheduler_factory=d3rlpy.optimizers.CosineAnnealingLRFactory(T_max=STEPS)
        ),
        encoder_factory=d3rlpy.models.VectorEncoderFactory([64, 64]),
        gamma=DISCOUNT,
        target_update_interval=TARGET_INTERVAL,
    )
    fqe = d3rlpy.ope.DiscreteFQE(SimpleNamespace(impl=SimpleNamespace(predict_best_action=draw)), config)
    quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    fqe.fit(dataset, n_steps=STEPS, n_steps_per_epoch=STEPS, **quiet)
    first = logs["time"] == 0
    actions = (np.full(first.sum(), action) for action in range(len(task.actions)))
    worth = np.column_stack([fqe.predict_value(states[first].astype(np.float32), x) for x in actions])
    return float(
        (task.chances(randomness, logs["state"][first]) * worth).sum(axis=1).mean() / task.reward_scale
    )


def main(name: str, source: str, answer: str) -> None:
    d3rlpy.seed(0)
    # A network this small is fastest on one thread.
    torch.set_num_threads(1)
    logs, began = dict(np.load(source)), time.perf_counter()
    values = [value(TASKS[name], logs, randomness) for randomness in RANDOMNESS]
    Path(answer).write_text(json.dumps({"value": values, "seconds": time.perf_counter() - began}))


if __name__ == "__main__":
    main(*sys.argv[1:])
