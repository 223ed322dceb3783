"""Intervals and skill on real taxis and a real wind farm: `python -m benchmarks.forecasts DATA_FOLDER`."""

import sys
from pathlib import Path

import pandas as pd

import tailrace
from examples.wind import Reading, forecast_rows
from tailrace.topology import load_topology, parse_topology

TOPOLOGIES = Path(__file__).parents[1] / "topologies"
ZONES = ("pickup_zone", "dropoff_zone", "pickup_borough", "dropoff_borough", "color")


def taxis(folder: Path) -> None:
    """The shipped topology with the trips' own fields. The label is the drop-off less the pick-up."""
    document = load_topology(TOPOLOGIES / "eta.yaml").design() | {"metrics": {"by": "pickup_borough"}}
    fields = {"distance": "number", "passengers": "number", "hour": "hour", "weekday": "weekday"}
    document["features"] |= {
        "id_field": None,
        "time_field": "timestamp",
        "fields": fields | dict.fromkeys(ZONES, "category"),
    }
    document["labels"] |= {"field": "label_time", "time_field": "label_time", "skip_if": None}
    result = tailrace.backtest(parse_topology(document), folder / "taxis.csv.gz")
    show("Taxis, minutes", result.scored, result.metrics)


def wind(folder: Path) -> None:
    """The shipped topology as it is. A row holds only readings up to the hour of its issue."""
    hours = pd.read_csv(folder / "wind.csv.gz", parse_dates=["timestamp"]).drop_duplicates("timestamp")
    readings = list(map(Reading, hours.timestamp, hours.target, hours.windSpeed, hours.pressure))
    rows = pd.DataFrame(forecast_rows("farm", readings))
    result = tailrace.backtest(TOPOLOGIES / "wind.yaml", rows, partitions=1)  # There is only one site.
    show("Wind, all horizons", result.scored, result.metrics)
    for segment in result.segments:
        if segment.field == "horizon":
            show(f"Wind, {segment.value} h ahead", segment.scored, segment.metrics)


def show(name: str, rows: int, metrics: dict) -> None:
    skill = f"{metrics['persistence_mae']:.2f} | {metrics['skill']:.3f}" if "skill" in metrics else " | "
    interval = f"{metrics['coverage']:.1%} | {metrics['interval_width']:.1f}"
    print(f"| {name} | {rows:,} | {metrics['mae']:.2f} | {skill} | {interval} |")


if __name__ == "__main__":
    print("| Stream | Rows | MAE | Persistence's MAE | Skill | 90% interval covers | Its width |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    taxis(Path(sys.argv[1]))
    wind(Path(sys.argv[1]))
