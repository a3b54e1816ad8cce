"""Two small worlds, each made to show one way in which logs mislead."""

import numpy as np

from .checks import within
from .process import Process, Table, confounded_landing, tilted
from .world import World, standard_columns

STAGES, DOSES = ("mild", "moderate", "severe"), ("high", "low")


def clinic(*, strength: float = 0.5, confounding: float = 2.0) -> World:
    """Return an invented clinic, whose logs favour the low dose although the high dose is better.

    Doctors give the high dose to patients who look frail that day, which the records omit. At each
    visit a randomised prompt suggests a dose. The columns are `stage`, `nudge`, `dose`, `relief`,
    `next_stage` and `done` (the patient was discharged); episodes add `patient` and `visit`.

    Args:
        strength: The chance that the doctor follows the prompt.
        confounding: How much less relief a frail patient gets than an average one.
    """
    relief = np.array([[5.0, 5.4], [4.4, 3.6], [3.0, 1.8]])
    # By stage and dose: the chances of mild, moderate, severe and discharge.
    course = np.array(
        [
            [[0.70, 0.17, 0.03, 0.10], [0.66, 0.20, 0.04, 0.10]],
            [[0.35, 0.47, 0.10, 0.08], [0.22, 0.50, 0.20, 0.08]],
            [[0.10, 0.40, 0.45, 0.05], [0.04, 0.26, 0.65, 0.05]],
        ]
    )
    arrivals = np.array([0.4, 0.35, 0.25])
    process = Process(
        start=arrivals,
        logged=arrivals,
        rewards=relief,
        factors=course,
        landing=np.stack([np.eye(4)] * 2),
        habit=tilted(np.ones((3, 2)), np.array([1.5, -1.5])),
        strength=within("strength", strength, 0, 1, (3,)),
        noise=np.ones((3, 2)),
        confounding=float(within("confounding", confounding)),
    )
    return World(
        states=STAGES,
        actions=DOSES,
        columns={
            "state": "stage",
            "action": "dose",
            "instrument": ["stage", "nudge"],
            "reward": "relief",
            "next_state": "next_stage",
            "terminal": "done",
        },
        policies={
            "always high": "high",
            "always low": "low",
            "high unless mild": {"mild": "low", "moderate": "high", "severe": "high"},
        },
        _process=process,
        _present=_clinic_records,
    )


def _clinic_records(logs: Table) -> Table:
    stages, doses = np.array([*STAGES, "discharged"]), np.array(DOSES)
    visits = {"patient": logs["episode"], "visit": logs["time"]} if "episode" in logs else {}
    return visits | {
        "stage": stages[logs["state"]],
        "nudge": doses[logs["nudge"]],
        "dose": doses[logs["action"]],
        "relief": logs["reward"],
        "next_stage": stages[logs["next_state"]],
        "done": logs["done"],
    }


def persistent_confounder(*, strength: float = 0.7, confounding: float = 1.0) -> World:
    """Return a world of two states and two actions in which state × nudge is not a valid instrument.

    A hidden trait lasts for the whole episode. It raises the reward and leads to state 1, so the
    state reveals it. Earlier nudges also move the state, and reveal nothing: the instrument in
    `world.columns` is `previous_nudge` × `nudge`, where the first step's `previous_nudge` is 2.
    `sample` gives the second steps of separate episodes.

    Args:
        strength: The chance that the nudge is followed.
        confounding: The trait adds or subtracts this much reward.
    """
    to_state = np.array([[[0.95, 0.05], [0.15, 0.85]], [[0.85, 0.15], [0.05, 0.95]]])
    even = np.full(2, 0.5)
    process = Process(
        start=even,
        logged=even,
        rewards=np.array([[0.0, 0.2], [0.5, 0.7]]),
        factors=to_state,
        landing=confounded_landing(np.eye(2, 3), np.eye(2, 3), 0.25),
        habit=tilted(np.ones((2, 2)), np.array([1.5, -1.5])),
        strength=within("strength", strength, 0, 1, (2,)),
        noise=np.ones((2, 2)),
        confounding=float(within("confounding", confounding)),
        persistent=True,
    )
    return World(
        states=(0, 1),
        actions=(0, 1),
        columns=standard_columns("previous_nudge", "nudge"),
        policies={"first": np.eye(2)[[0, 0]], "last": np.eye(2)[[1, 1]], "random": np.full((2, 2), 0.5)},
        _process=process,
    )
