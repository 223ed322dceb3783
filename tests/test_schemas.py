"""The published schemas are current, and true of what is read and written."""

import json
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from tailrace.cli.schemas import write_schemas
from tailrace.records.schemas import RECORDS
from tests.streams import Driver, examples, row, stream, topology_document

ROOT = Path(__file__).parents[1]
ALERT_FIELDS = {"rejects_common": {"count", "among"}}


def validator(name):
    return jsonschema.Draft202012Validator(json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text()))


def undeclared(output, record):
    """Only an alert may have fields that its schema does not name: those of its kind."""
    return ALERT_FIELDS[record["kind"]] if output == "alerts" else set()


def test_the_schemas_are_not_stale(tmp_path):
    write_schemas(tmp_path)
    fresh, published = (
        {f.name: f.read_text() for f in d.iterdir() if f.name != "state.json"}
        for d in (tmp_path, ROOT / "schemas")
    )
    assert fresh == published, "run `make generated`"


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_every_output_fits_its_schema(task):
    models = topology_document(task=task)["models"] | {"last": "last_label"}
    driver = Driver(task=task, models=models).send(*stream(examples(30, task), 3), *[row("x", 0, b"{")] * 5)
    for output in driver.topology.output_topics:
        records, check, model = getattr(driver, output), validator(output), RECORDS[output]
        assert records
        for record in records:
            check.validate(record)
            assert record.keys() - model.model_fields.keys() == undeclared(output, record)


def test_the_topology_schema_takes_our_topologies_and_refuses_unknown_keys():
    check = validator("topology")
    for path in (ROOT / "topologies").glob("*.yaml"):
        check.validate(YAML(typ="safe").load(path))
    check.validate(topology_document(models={"m": "last_label"}, drift="off", ensemble={"use": "weighted"}))
    assert not check.is_valid(topology_document(labels={"wiat": "1s"}))
    assert not check.is_valid(topology_document(labels={"wait": 5}))
