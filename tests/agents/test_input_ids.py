"""State is tied to the ids of its input topics, as far as the brokers have any."""

import pytest

from tailrace.state.disk import FOLDER_VARIABLE
from tailrace.state.origin import UNKNOWN_ID
from tests.streams import label, row

WAITING = 6_000


def give_ids(job, *ids):
    job.cluster.ids |= {job.topic("features"): ids[0], job.topic("labels"): ids[1]}


def learn_one(job, n, *options):
    worker = job.send([label(n, 0)]).start(*options)
    assert job.read("examples", n + 1)[-1]["id"] == str(n)
    worker.stop()


@pytest.fixture
def pages(tmp_path, monkeypatch):
    """Lists the folders that hold pages of waiting rows."""
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path / "pages"))
    return lambda: {path.parent for path in tmp_path.glob("pages/*/0/*")}


def served(job, *ids):
    job.define(labels={"wait": "1h"}, state={"memory": "100KB"}).create()
    give_ids(job, *ids)
    worker = job.send([row(n, 0) for n in range(WAITING)]).start()
    job.read("predictions", WAITING)
    worker.stop()


def test_ids_that_appear_at_an_upgrade_are_taken_up_and_then_guard_the_state(job, pages):
    served(job, UNKNOWN_ID, UNKNOWN_ID)
    (old_folder,) = pages()
    give_ids(job, "f", "l")
    learn_one(job, 0)
    (new_folder,) = pages()
    assert new_folder != old_folder

    give_ids(job, UNKNOWN_ID, UNKNOWN_ID)  # A broker that is not upgraded yet answers.
    learn_one(job, 1)
    give_ids(job, "f", "another")
    assert "deleted and made again" in job.start().refusal()


def test_copied_inputs_are_accepted_once_and_for_good(job, pages):
    served(job, "f", "l")
    give_ids(job, "copy of f", "copy of l")
    assert "--accept-new-inputs" in job.start().refusal()
    learn_one(job, 0, "--accept-new-inputs")
    learn_one(job, 1)
    job.read("predictions", WAITING)


def test_a_copy_that_ends_too_soon_is_not_accepted(job, pages):
    served(job, "f", "l")
    give_ids(job, "copy of f", "l")
    del job.stored("features").records[10:]
    assert "ends at offset 10" in job.start("--accept-new-inputs").refusal()
