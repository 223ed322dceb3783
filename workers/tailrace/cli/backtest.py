"""`tailrace backtest`: history through the live engine."""

import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tailrace.cli.options import MOST_PARTITIONS, Delay, open_topology
from tailrace.cli.progress import note, row_progress
from tailrace.errors import ConfigError

if TYPE_CHECKING:
    from tailrace.backtesting.replay import OnPredictions
    from tailrace.backtesting.result import Result
    from tailrace.topology import Topology


def backtest(
    paths: Annotated[
        list[Path], typer.Argument(metavar="TOPOLOGY...", help="Topology files.", show_default=False)
    ],
    data: Annotated[
        Path, typer.Option(metavar="FILE", help="Rows and labels: CSV, TSV, JSON Lines or Parquet.")
    ],
    delay: Delay = None,
    partitions: Annotated[
        int, typer.Option(metavar="N", min=1, max=MOST_PARTITIONS, help="Split the rows as `feed` does.")
    ] = 1,
    predictions: Annotated[
        Path | None, typer.Option(metavar="OUT.jsonl", help="Write each prediction, in the file's order.")
    ] = None,
    training_latency: Annotated[
        str | None,
        typer.Option(
            metavar="SPAN",
            help="How long a retraining job takes. Default: 5m, or 250 rows if they have no time.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object for each topology.")] = False,
) -> None:
    """Replay a file through the live engine, and score it beside the baseline."""
    from tailrace.topology.durations import parse_duration_ms

    if predictions and len(paths) > 1:
        raise ConfigError("--predictions holds the predictions of one topology. Backtest each by itself.")
    try:
        latency_ms = parse_duration_ms(training_latency) if training_latency else None
    except ValueError as fault:
        raise ConfigError(f"--training-latency: {fault}.") from None
    topologies = [open_topology(path) for path in paths]

    import orjson
    from rich.console import Console

    from tailrace.backtesting.predictions import predictions_file
    from tailrace.backtesting.summary import summary

    for topology in topologies:
        with ExitStack() as stack:
            keep = stack.enter_context(predictions_file(predictions, [data, *paths])) if predictions else None
            # What a user's model prints must not break the JSON.
            with redirect_stdout(sys.stderr):
                result = _replay_file(topology, data, delay, partitions, latency_ms, keep)
        if as_json:
            typer.echo(orjson.dumps({"name": result.name} | vars(result)))
        else:
            Console().print(summary(result))


def _replay_file(
    topology: "Topology",
    path: Path,
    delay: int | None,
    partitions: int,
    latency_ms: int | None,
    keep: "OnPredictions | None",
) -> "Result":
    from tailrace.backtesting.replay import Replay
    from tailrace.backtesting.source import FileSource
    from tailrace.engine.warmup import warm_up
    from tailrace.records.files.datafile import open_data_file

    replay = Replay(topology, partitions, latency_ms)
    with ExitStack() as stack:
        with row_progress("Reading") as on_read:
            data = stack.enter_context(open_data_file(path, topology, delay, on_read))
        if not data.was_in_order:
            note(f"{path} is not in time order. Its rows are replayed by their times.")
        warm_up(topology, on_compile=note)
        source = FileSource(data, partitions)
        with row_progress(f"Replaying {topology.name}", source.rows) as on_progress:
            return replay.run(source, keep, on_progress)
