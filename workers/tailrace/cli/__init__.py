"""The `tailrace` command. Each subcommand has a module, and imports what is heavy only when it runs."""

import sys

import typer

from tailrace.cli.backtest import backtest
from tailrace.cli.demo import demo
from tailrace.cli.feed import feed
from tailrace.cli.models import models
from tailrace.cli.operate import promote, retrain, rollback
from tailrace.cli.run import run
from tailrace.cli.status import status
from tailrace.cli.trainer import trainer
from tailrace.errors import TailraceError
from tailrace.repeatable import fix_hash_seed

app = typer.Typer(
    help="Keeps machine-learning models learning on Kafka.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo, run, feed, backtest, status, trainer, retrain, promote, rollback, models):
    app.command()(command)


def main() -> None:
    fix_hash_seed()
    try:
        app(prog_name="tailrace")
    except TailraceError as error:
        sys.exit(f"error: {error}")
