"""Writes simulated wind forecasts to make, for topologies/wind.yaml: `python examples/wind.py wind.csv`.

`forecast_rows` turns any site's hourly readings into such rows, from what was known at each hour.
"""

import argparse
import csv
import math
import random
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from statistics import fmean
from typing import NamedTuple

HORIZONS_H = (1, 3, 6, 12, 24)
START, HOUR = datetime(2025, 1, 1, tzinfo=UTC), timedelta(hours=1)
SITES = {"coast": (8.5, 100.0, 15), "ridge": (7.5, 60.0, 2), "prairie": (6.5, 40.0, 13)}
"""Each has a mean wind in m/s, a capacity in MW, and its windiest hour."""


class Reading(NamedTuple):
    time: datetime
    power: float
    wind_speed: float
    pressure: float


def forecast_rows(site: str, readings: Sequence[Reading]) -> Iterator[dict[str, object]]:
    """For each hour and horizon. `power` is the label: what the site then made at the target time."""
    known = {reading.time: reading for reading in readings}
    for now in readings:
        day = [known[time] for back in range(24) if (time := now.time - back * HOUR) in known]
        before = day[min(1, len(day) - 1)], day[min(3, len(day) - 1)]
        for horizon in HORIZONS_H:
            then = known.get(target := now.time + horizon * HOUR)
            yield {
                "site": site,
                "issued": now.time.isoformat(),
                "target": target.isoformat(),
                "horizon": horizon,
                "power_now": now.power,
                "power_change": round(now.power - before[0].power, 3),
                "power_day": round(fmean(reading.power for reading in day), 3),
                "wind_speed": now.wind_speed,
                "pressure_change": round(now.pressure - before[1].pressure, 2),
                "power": then and then.power,
            }


def _readings(site: str, hours: int, rng: random.Random) -> Iterator[Reading]:
    mean, capacity, windiest = SITES[site]
    weather = front = 0.0
    for hour in range(hours):
        front = 0.8 * front + rng.gauss(0, 0.15)
        weather = 0.93 * weather + front + rng.gauss(0, 0.5)
        wind = max(mean + weather + 1.5 * math.cos((hour - windiest) * math.pi / 12), 0)
        power = capacity * min(max((wind - 3) / 9, 0), 1) ** 2
        measured = max(wind + rng.gauss(0, 0.5), 0), 1013 - 2 * weather + rng.gauss(0, 0.5)
        yield Reading(START + hour * HOUR, round(power, 2), *(round(value, 1) for value in measured))


def simulate(hours: int = 3_000, seed: int = 0) -> list[dict[str, object]]:
    rng = random.Random(seed)
    rows = [row for site in SITES for row in forecast_rows(site, list(_readings(site, hours, rng)))]
    return sorted(rows, key=lambda row: row["issued"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--hours", type=int, default=3_000)
    arguments = parser.parse_args()
    rows = simulate(arguments.hours)
    with open(arguments.file, "w", newline="", encoding="utf-8") as file:  # noqa: PTH123
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
