"""Writes a release's recordings of networks. Run it as you would `tests.state.write_recordings`."""

from pathlib import Path

from tailrace.learners.neural.strategies import STRATEGIES
from tests.learners.released import SMALL, SMALL_STRATEGIES
from tests.state import write_recordings
from tests.state.write_recordings import Scenario, use

FOLDER = Path(__file__).with_name("recordings")
NETWORK = {"network": SMALL["network"]}
POOL = {"widths": [4], "learning_rates": [0.5, 0.05, 0.005]}


def continual(strategy, **settings):
    return use("continual", strategy=strategy, **NETWORK | SMALL_STRATEGIES.get(strategy, {}) | settings)


def scenarios():
    plain = {"neural": use("neural", **NETWORK), "cand": use("cand", **POOL)}
    strategies = {name.replace("+", "p"): continual(name, task_field="city") for name in STRATEGIES}
    return {
        "networks": Scenario({"task": "multiclass", "models": plain | strategies}, moves_at=350),
        "networks_regression": Scenario(
            {"task": "regression", "models": plain | {"ewc": continual("ewc", scale=False)}}
        ),
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    write_recordings.FOLDER = FOLDER
    for name, scenario in scenarios().items():
        write_recordings.write(name, scenario)
