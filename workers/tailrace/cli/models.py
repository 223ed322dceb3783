"""`tailrace models`: the short names that a topology's `use` accepts."""

import typer

IMPORT_PATHS = (
    "`use` also takes an import path: River's, such as river.forest.ARFClassifier, or your own, such as "
    "my_module.MyModel beside the topology file. Settings go under `with`."
)


def models() -> None:
    """List the short names of models, ensembles and drift detectors."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from tailrace.engine.drift import DETECTORS
    from tailrace.learners.registry import ENSEMBLES, MODELS

    def show(headings: list[str], rows: list[tuple[str, ...]]) -> None:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
        for n, heading in enumerate(headings):
            table.add_column(heading, no_wrap=n == 0, overflow="fold")
        for row in rows:
            table.add_row(*map(Text, row))
        Console().print(table)

    def tasks(classifier: str | None, regressor: str | None) -> str:
        return ", ".join(filter(None, [classifier and "classification", regressor and "regression"]))

    show(
        ["Model", "Tasks", "What it is"],
        [(name, tasks(entry.classifier, entry.regressor), entry.summary) for name, entry in MODELS.items()],
    )
    show(["Ensemble", "Class"], list(ENSEMBLES.items()))
    show(["Drift detector", "Class"], list(DETECTORS.items()))
    typer.echo(IMPORT_PATHS)
