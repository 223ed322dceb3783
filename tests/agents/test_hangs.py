"""A member that hangs is set aside, and the others go on. The time limits here are of real time."""

import threading

import orjson
import pytest

from tailrace.agents.worker import watchdog
from tailrace.monitoring import catalog
from tests.kafka.cluster import eventually
from tests.kafka.test_audit import audit
from tests.models import HangsIn
from tests.streams import label, row


@pytest.fixture(autouse=True)
def released(monkeypatch):
    monkeypatch.setattr(watchdog, "LOOK_EVERY_S", 0.02)
    monkeypatch.setattr(watchdog, "SHARE_AFTER_A_HANG", 0.5)
    monkeypatch.setattr(HangsIn, "released", event := threading.Event())
    yield event
    event.set()


def define(job, state=None, sections=None, **settings):
    models = {"sound": "tests.models.Counting", "mine": {"use": "tests.models.HangsIn", "with": settings}}
    state = {"model_timeout": "500ms"} | (state or {})
    return job.define(models=models, labels={"wait": "1h"}, state=state, **(sections or {}))


def send(job, numbers):
    job.send([record for i in numbers for record in (row(i, 0, {"a": i}), label(i, 0))])


def hangs(job):
    alerts = [orjson.loads(message.value()) for message in job.messages("alerts")]
    return [alert for alert in alerts if alert["kind"] == "member_hung"]


def is_any_thread_left_behind():
    return any(thread.name == "tailrace-hung" for thread in threading.enumerate())


@pytest.mark.parametrize(("call", "how"), [("predict", "loop"), ("predict", "lock"), ("learn", "lock")])
def test_the_others_go_on_also_after_a_restart_and_the_audit_agrees(job, released, call, how):
    define(job, call=call, how=how).create()
    send(job, range(2, 7))
    worker = job.start()
    job.read("examples", 5)
    send(job, range(7, 12))
    job.read("examples", 10)
    (alert,) = hangs(job)
    assert alert["member"] == "mine" and "_hang_if_due" in worker.log
    assert worker.values(catalog.MODELS) == [0, 0, 1, 1]

    # A loop is ended. A call that returns after all can publish nothing.
    released.set()
    eventually(lambda: not is_any_thread_left_behind(), "the thread to end")
    released.clear()

    worker.kill()
    job.send([row("again", 0, {"a": 7}), label("again", 0)])
    successor = job.start()
    job.read("examples", 11)
    votes = [made["votes"] for made in job.read("votes", 11)]
    assert votes[4]["mine"] is not None
    assert (votes[-1]["sound"], votes[-1]["mine"]) == (pytest.approx(0.01), None)
    assert "hung" not in successor.log and len(hangs(job)) == 1
    found = audit(job)
    assert (found.differences, found.rows) == (0, 11)


def test_only_an_edit_of_the_member_brings_it_back(job):
    define(job).create()
    send(job, range(2, 12))
    worker = job.start()
    job.read("examples", 10)
    worker.stop()

    define(job, sections={"drift": {"action": "reset"}})
    worker = job.start().wait_for("redeployed")
    assert worker.values(catalog.MODELS) == [0, 0, 1, 1]
    worker.stop()

    define(job, at=-1)
    job.start().wait_for("member_rebuilt")
    job.send([row("later", 0, {"a": 7})])
    assert job.read("votes", 11)[-1]["votes"]["mine"] == pytest.approx(0.01)
    assert audit(job).differences == 0


@pytest.mark.parametrize("once_learned", [False, True], ids=["at the start", "at a later snapshot"])
def test_a_hang_in_the_trial_of_a_pickle(job, once_learned):
    define(job, {"snapshot_every": 5}, at=1, once_learned=once_learned).create()
    send(job, range(2, 12))
    job.start().wait_for("member_hung")
    send(job, range(12, 20))
    assert job.read("votes", 18)[-1]["votes"]["mine"] is None
    assert len(hangs(job)) == 1 and audit(job).differences == 0


@pytest.mark.parametrize("at", [1, 7], ids=["as it is loaded", "in the replay"])
def test_a_member_that_hangs_only_in_a_restore_costs_no_row(job, monkeypatch, at):
    monkeypatch.setattr(HangsIn, "is_armed", False)
    state = {"rebuild_rows": 0} | ({"snapshot_every": 5} if at == 1 else {})
    define(job, state, at=at, once_learned=True).create()
    send(job, range(2, 12))
    worker = job.start()
    job.read("examples", 10)
    worker.kill()

    monkeypatch.setattr(HangsIn, "is_armed", True)
    job.start().wait_for("member_hung")
    job.send([row("later", 0, {"a": 7})])
    assert job.read("votes", 11)[-1]["votes"] == {"sound": pytest.approx(0.01), "mine": None}
    monkeypatch.setattr(HangsIn, "is_armed", False)
    assert audit(job).differences == 0


def test_a_member_that_hangs_while_it_is_rebuilt_holds_nothing_up(job):
    job.define(models={"sound": "tests.models.Counting"}, labels={"wait": "1h"}).create()
    send(job, range(2, 12))
    worker = job.start()
    job.read("examples", 10)
    worker.stop()

    define(job, call="learn")
    worker = job.start().wait_for("member_hung")
    send(job, range(12, 14))
    job.read("examples", 12)
    assert worker.values(catalog.MODELS) == [0, 0, 1, 1]
    assert audit(job).differences == 0


def test_a_slow_member_stays_though_a_run_or_a_growing_step_outlasts_the_limit(job):
    job.define(models={"slow": "tests.models.Dawdles"}, state={"model_timeout": "500ms"}).create()
    job.send([row(i, 0, {"a": 0.25}) for i in range(4)]).start()
    job.read("predictions", 4)
    job.send([row(4, 0, {"a": 0.65})])
    job.read("predictions", 5)
    assert not hangs(job)
