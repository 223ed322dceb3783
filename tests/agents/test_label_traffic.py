"""The shipped topologies in a worker, with their default settings, through labels as they really arrive."""

import orjson
import pytest

from tests.agents.test_fraud_and_clicks import define
from tests.labels.traffic import DAY, HOUR, Traffic
from tests.streams import label, row

SHIPPED = {
    # The wait, a day in waits, and the names of the id, the label and the label's time.
    "fraud": (30 * DAY, 1 / 30, ("payment", "fraud", "reported")),
    "clicks": (HOUR, 2, ("impression", "clicked", "clicked_at")),
}


def records(traffic, names):
    id_field, field, time_field = names
    rows = [
        row(sent.id, sent.at, {id_field: sent.id, "time": sent.time, "card": sent.id, "ad": "a"})
        for sent in traffic.rows
    ]
    labels = [
        label(sent.id, sent.at, {id_field: sent.id, field: sent.value, time_field: sent.time})
        for sent in traffic.labels
    ]
    return sorted(rows + labels, key=lambda record: record.time_ms)


def learned(job):
    """So far. The tests wait for the last row that they need, and all earlier ones come before it."""
    examples = [orjson.loads(example.value()) for example in job.messages("examples")]
    return [(example["id"], example["label"]) for example in examples]


@pytest.mark.parametrize("name", SHIPPED)
def test_a_mix_of_faults_teaches_the_truth(job, name):
    wait, day, names = SHIPPED[name]
    traffic = Traffic(wait=wait, waits=12 if name == "fraud" else 40, rows_per_wait=400)
    traffic.corrected(0.05).lost(-1, 2.5).sent_again(0.05, after=1.2).batched(day, days_off=2)
    traffic.one_ahead("rows", 45).one_ahead("labels", 45)
    define(job, name)
    job.create().send(records(traffic, names)).start()

    end = traffic.moment(traffic.waits - 2 - 3 * day)
    due = {row_id for row_id, at in traffic.times.items() if traffic.moment(1.5 + 3 * day) < at < end}
    job.until(lambda: due <= dict(learned(job)).keys(), "every row whose labels could be joined")
    examples = learned(job)
    assert len(examples) == len(dict(examples))
    assert all(is_true == (row_id in traffic.clicked) for row_id, is_true in examples)


def test_no_click_is_learned_as_false_when_both_topics_stall(job):
    traffic = Traffic(wait=1000, waits=4, rows_per_wait=300, delays="slow")
    job.define(features={"fields": {"x": "number"}}, labels={"default": False}).create()
    stall_ms, base_ms = traffic.moment(2), job.now_ms() - traffic.moment(2)
    job.send([record for at, record in traffic.records() if at < stall_ms], base_ms).start()

    job.until(lambda: learned(job), "the rows from well before the stall")
    job.sleep(4)  # The worker's clock passes every deadline, and the grace for a quiet topic.
    job.send([record for at, record in traffic.records() if at >= stall_ms], base_ms)

    job.until(lambda: len(learned(job)) == len(traffic.rows), lambda: job.workers[-1].log)
    assert {row_id for row_id, is_true in learned(job) if is_true} == traffic.clicked
