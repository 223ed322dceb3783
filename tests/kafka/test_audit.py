"""`tailrace audit` on real Kafka: clean after kills and a redeploy, and never after a forgery."""

import os
from functools import partial
from types import SimpleNamespace

import orjson
import pytest

from tailrace.auditing.audit import auditor
from tailrace.packing import pack, unpack
from tailrace.state.framing import SEGMENT, Framing
from tailrace.topology import parse_topology
from tests.kafka.cluster import Job, eventually
from tests.kafka.oracle import wait_until_done
from tests.kafka.traffic import steady_traffic
from tests.streams import LOGISTIC, examples, label, row, stream

MODELS = {"river": LOGISTIC, "ours": "linear"}


def command(job, *options):
    done = job.spawn(["-m", "tailrace", "audit", str(job.path), *options], forked=True)
    return SimpleNamespace(returncode=done.process.wait(120), stdout=done.log)


def audit(job, partition=0, **options):
    with auditor(parse_topology(job.document), None) as judge:
        return judge.audit(partition, **options)


def test_kills_rebalances_and_a_redeploy_leave_no_difference(job):
    define = partial(job.define, labels={"wait": "1h"}, state={"snapshot_every": 150})
    define(models=MODELS).create(2)
    first, second = job.start().wait_for("Serving"), job.start().wait_for("Serving")
    with steady_traffic(job) as pairs:
        eventually(lambda: len(job.messages("examples")) > 200, "examples")
        first.kill()
        define(models=MODELS | {"added": "naive_bayes"})
        third = job.start()
        second.stop()
        third.wait_for("member_seated")
        third.kill()
        job.start().wait_for("Serving")
    wait_until_done(job, pairs)

    done = command(job, "--json")
    found = orjson.loads(done.stdout.splitlines()[-1])
    assert (done.returncode, found["differences"], found["rows"]) == (0, 0, len(pairs)), found
    for output in ("predictions", "votes", "examples"):
        assert sum(part["compared"][job.topic(output)] for part in found["partitions"]) == len(pairs)


@pytest.fixture(scope="module")
def original(kafka, tmp_path_factory):
    """A finished run, whose topics the tests below copy and spoil."""
    job = Job(kafka, tmp_path_factory.mktemp("audit"))
    job.define(models=MODELS, labels={"wait": "1h"}).create()
    extra = [
        row("\x1b[2J", 5, {"a": 1.5}),
        row("7", 75),
        label("7", 500, False),
        row("gone", 9),
        label("gone", 10, None),
    ]
    job.send(sorted(stream(examples(60), delay=3) + extra, key=lambda record: record.time_ms), base_ms=10**12)
    worker = job.start()
    job.read("examples", 60)
    job.read("predictions", 63)
    worker.stop()
    records = {topic: job.committed(topic) for topic in ("predictions", "votes", "examples", "journal")}
    assert len(records["predictions"]) == len(records["votes"]) == 63
    yield job, {topic: [(m.key(), m.value()) for m in messages] for topic, messages in records.items()}
    job.close()


def rewritten(original, topic, change):
    """Put changed records in a topic's place."""
    job, records = original
    for suffix in records:
        job.admin.delete_topics([job.topic(suffix)])[job.topic(suffix)].result()
        eventually(lambda s=suffix: job.topic(s) not in job.admin.list_topics().topics, "the deletion")
    fresh = Job(job.brokers, job.folder)
    fresh.name = job.name
    fresh.create(1, list(records))
    for suffix, own in records.items():
        for key, value in change(list(own)) if suffix == topic else own:
            fresh.producer.produce(job.topic(suffix), value, key, 0)
    assert fresh.producer.flush(30) == 0
    return job


def with_probability(record, probability):
    return record[0], orjson.dumps(orjson.loads(record[1]) | {"probability": probability})


def test_the_story_of_a_row(original):
    job = rewritten(original, None, None)
    (made,) = [orjson.loads(value) for key, value in original[1]["predictions"] if key == b"20"]
    (voted,) = [orjson.loads(value) for key, value in original[1]["votes"] if key == b"20"]
    x, y = list(examples(60))[20]
    predicted, labelled, ended = audit(job, row_id="20").story
    assert (predicted["features"], predicted["served"]) == (x, made["probability"])
    assert (predicted["votes"], predicted["weights"]) == (voted["votes"], voted["weights"])
    assert (labelled["label"], ended["outcome"], ended["label"], ended["delay_ms"]) == (y, "joined", y, 30)

    outcomes = {
        key: [e["outcome"] for e in audit(job, row_id=key).story if "outcome" in e] for key in ("7", "gone")
    }
    assert outcomes == {"7": ["joined", "duplicate"], "gone": ["cancelled"]}
    told = command(job, "--id", "\x1b[2J")
    assert told.returncode == 0
    assert "\x1b" not in told.stdout
    assert all(words in told.stdout for words in ('{"a": 1.5, "b": null}', "waiting", "0 differences"))


def test_one_forged_prediction_exits_1(original):
    job = rewritten(
        original, "predictions", lambda own: [*own[:30], with_probability(own[30], 0.123), *own[31:]]
    )
    done = command(job)
    assert done.returncode == 1
    assert all(words in done.stdout for words in ("offset 30", '{"probability": 0.123}', ": 1 difference\n"))


@pytest.mark.parametrize(
    ("topic", "change", "what"),
    [
        ("predictions", lambda own: [*own, own[3]], "does not account for it"),
        ("predictions", lambda own: [*own[:9], (None, b"\xff{"), *own[9:]], "does not account for it"),
        (
            "predictions",
            lambda own: [(own[0][0], b'{"cold":7,' + own[0][1][1:]), *own[1:]],
            "written otherwise",
        ),
        ("votes", lambda own: own[:20] + own[21:], "was not published"),
        ("examples", lambda own: [(b"other", own[0][1]), *own[1:]], "key differs"),
    ],
)
def test_a_record_too_many_too_few_or_misplaced_counts_once(original, topic, change, what):
    found = audit(rewritten(original, topic, change))
    assert found.differences == 1
    assert what in found.first_differences[0].what


@pytest.mark.parametrize("signed", [False, True])
def test_one_changed_feature_in_the_journal_is_found_even_if_it_is_signed_again(original, signed):
    keys = [os.environ["TAILRACE_STATE_KEYS"].encode()]
    ours, theirs = (
        Framing(own, original[0].topic("journal"), 0) for own in (keys, keys if signed else [b"guess"])
    )

    def change(own):
        for n, (_, value) in enumerate(own):
            for entry in ours.entries([value]):
                data = unpack(ours.verified(entry))
                if entry.kind == SEGMENT and (
                    runs := [run for run in data["runs"] if "20" in run["row_ids"]]
                ):
                    runs[0]["numbers"][runs[0]["row_ids"].index("20"), 0] += 0.001
                    own[n] = (None, *theirs.records(SEGMENT, entry.commit, pack(data)))
        return own

    job = rewritten(original, "journal", change)
    done = command(job, "--json")
    first = orjson.loads(done.stdout.splitlines()[-1])["partitions"][0]["first_differences"][0]
    assert done.returncode == 1
    assert first["id"] == "20" if signed else "matches no state key" in first["what"]


def test_an_output_that_was_turned_off_is_still_audited_for_as_long_as_it_exists(job):
    define = partial(job.define, models=MODELS, labels={"wait": "1h"})
    for count, votes in ((1, True), (2, False)):
        define(outputs={"votes": votes})
        worker = (job.create() if votes else job).send([row(count, 0)]).start()
        job.read("predictions", count)
        worker.stop()
    job.producer.produce(job.topic("votes"), b"{}", partition=0)
    job.producer.flush(30)
    assert audit(job).differences == 1

    job.admin.delete_topics([job.topic("votes")])[job.topic("votes")].result()
    eventually(lambda: job.topic("votes") not in job.admin.list_topics().topics, "the deletion")
    found = audit(job)
    assert (found.rows, found.differences) == (2, 0)
    assert "votes was not compared" in found.notes[0]
