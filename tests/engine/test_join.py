"""Each row of the join table in the manual. The wait is one second unless a test says otherwise."""

import random

import pytest

from tailrace.engine.events import LABELS_LOST, LABELS_READ, Events
from tests.streams import NOW_MS, Driver, label, row

COUNTING = {"counting": "tests.models.Counting"}


def learned(driver):
    return [(example["id"], example["label"], example["outcome"]) for example in driver.examples]


def labels_seen(driver):
    return [round(1000 * prediction["probability"]) for prediction in driver.predictions]


def test_a_label_joins_its_row_as_it_was_predicted():
    driver = Driver().send(row("x", 0, {"a": 1, "b": None, "other": 3}), label("x", 700))
    assert driver.examples == [
        {
            "id": "x",
            "time": 0,
            "label_time": 700,
            "features": {"a": 1, "b": None},
            "label": True,
            "prediction": False,
            "outcome": "joined",
        }
    ]
    assert driver.counts == {"joined": 1, "matched": 1}


def test_no_label_reaches_a_model_before_its_time_and_labels_win_ties():
    rows = [row(i, time) for i, time in enumerate([0, 10, 20, 21, 30])]
    assert labels_seen(Driver(models=COUNTING).send(*rows, label(0, 20), label(1, 22))) == [0, 0, 1, 1, 2]


@pytest.mark.parametrize(
    ("time", "counts"), [(1000, {"joined": 1, "matched": 1}), (1001, {"expired": 1, "late": 1})]
)
def test_the_wait_ends_only_past_the_deadline(time, counts):
    assert Driver().send(row("x", 0), label("x", time)).counts == counts


def test_a_row_behind_the_clock_waits_from_the_clock():
    driver = Driver().send(row("new", 5000), row("old", 0), label("old", 5900))
    assert [prediction["time"] for prediction in driver.predictions] == [5000, 0]
    assert learned(driver) == [("old", True, "joined")]


def test_on_live_topics_features_alone_end_no_wait():
    driver = Driver().send(row("x", 0), row("y", 5000), backlog=False)
    assert driver.counts == {"waiting": 2}
    driver.send(label("x", 900), backlog=False)
    assert driver.tick(6001, LABELS_READ).counts == {"joined": 1, "matched": 1, "expired": 1}


def test_on_live_topics_labels_alone_orphan_no_label():
    driver = Driver().send(label("x", 100), label("y", 9000), backlog=False)
    assert driver.send(row("x", 0), backlog=False).counts == {"joined": 1, "matched": 1, "parked": 1}


def test_with_a_default_every_row_is_learned_at_its_deadline():
    driver = Driver(models=COUNTING, labels={"default": False, "silence": "off"})
    driver.send(
        row("click", 0), row("none", 5), row("c", 1000), row("d", 1001), row("e", 1006), label("click", 1)
    )
    assert labels_seen(driver) == [0, 0, 0, 1, 2]
    assert learned(driver) == [("click", True, "joined"), ("none", False, "defaulted")]
    assert [example["label_time"] for example in driver.examples] == [1, 1005]


def clicks(count, rate, outage=range(0), seed=0):
    rng = random.Random(seed)
    rows = [row(i, 10 * i, {"a": rng.random()}) for i in range(count)]
    times = {i: 10 * i + rng.randrange(1, 500) for i in range(count) if rng.random() < rate}
    kept = sorted((time, i) for i, time in times.items() if time not in outage)
    return rows + [label(i, time) for time, i in kept], set(times)


def test_a_rare_quick_label_does_not_inflate_the_predicted_rate():
    driver = Driver(labels={"default": False, "wait": "20s"}, models={"prior": "river.dummy.PriorClassifier"})
    driver.send(*clicks(12_000, 0.02)[0])
    warm = [prediction["probability"] for prediction in driver.predictions if not prediction["cold"]]
    assert 0.01 < sum(warm) / len(warm) < 0.03
    assert not driver.alerts_of("labels_silent")
    assert "censored" not in driver.counts


def test_rows_that_wait_through_a_label_outage_are_censored_and_never_defaulted():
    records, clicked = clicks(9000, 0.2, outage=range(30_000, 50_000))
    driver = Driver(labels={"default": False, "wait": "5s"}).send(*records)
    (alert,) = driver.alerts_of("labels_silent")
    assert 30_500 < alert["time"] < 32_000
    assert all(example["label"] == (int(example["id"]) in clicked) for example in driver.examples)
    assert driver.alerts_of("labels_resumed")[0]["lost"] == pytest.approx(400, rel=0.2)
    # Labels take up to half a second, so the rows of the half second before the outage go too.
    assert driver.counts["censored"] == pytest.approx(50 + 2000, abs=30)
    assert int(driver.examples[-1]["id"]) > 8000


def test_silence_can_be_turned_off():
    records, _ = clicks(9000, 0.2, outage=range(30_000, 50_000))
    driver = Driver(labels={"default": False, "wait": "5s", "silence": "off"}).send(*records)
    assert not driver.alerts_of("labels_silent")
    assert "censored" not in driver.counts


def test_a_morning_rush_whose_labels_are_not_due_yet_is_no_silence():
    starts = [day * 100_000 + i * 10 for day in range(4) for i in range(500)]
    records = [row(t, t) for t in starts] + [label(t, t + 2000) for t in starts]
    driver = Driver(labels={"wait": "10s", "default": False}).send(*records)
    assert not driver.alerts_of("labels_silent")


@pytest.mark.parametrize("ahead", ["rows", "labels"])
def test_a_producer_that_runs_ahead_of_the_other_is_no_silence(ahead):
    records, _ = clicks(3000, 0.2)
    driver = Driver(labels={"default": False, "wait": "5s"})
    for start in range(0, 40_000, 10_000):
        burst = [record for record in records if start <= record.time_ms < start + 10_000]
        for is_label in (ahead == "labels", ahead != "labels"):
            driver.send(*(record for record in burst if record.is_label == is_label), backlog=False)
    assert driver.counts.keys() == {"joined", "defaulted", "matched", "waiting"}


def test_a_row_whose_label_was_rejected_never_gets_the_default():
    rows = [row(key, 10) for key in ("bad", "mended", "none")]
    labels = [label("bad", 20, "yes"), label("mended", 20, b"{"), label("mended", 30)]
    driver = Driver(labels={"default": False}).send(*rows, *labels).tick(5000)
    assert learned(driver) == [("mended", True, "joined"), ("none", False, "defaulted")]
    assert driver.counts == {"censored": 1, "joined": 1, "defaulted": 1, "matched": 1, "rejected": 2}


def test_a_label_topic_that_never_had_a_label_gives_no_default_and_raises_an_alert():
    driver = Driver(labels={"default": False}).send(*(row(i, 10 * i) for i in range(3000)))
    assert driver.counts == {"waiting": 3000}
    assert len(driver.alerts_of("labels_silent")) == 1


@pytest.mark.parametrize("time", [5, 100], ids=["before the row", "after it"])
def test_under_a_default_the_last_label_wins(time):
    labels = [label("x", time, True), label("x", time + 1, False), label("x", time + 2, False)]
    driver = Driver(labels={"default": False}).send(row("x", 50), *labels, row("y", 200), label("y", 1100))
    assert learned(driver.tick(5000)) == [("x", False, "joined"), ("y", True, "joined")]
    assert driver.counts == {"joined": 2, "matched": 2, "revised": 1, "repeated": 1}
    assert not driver.alerts_of("labels_corrected")


@pytest.mark.parametrize(("second", "alerts"), [(False, 1), (True, 0)])
def test_without_a_default_a_correction_is_not_learned_and_an_alert_says_so(second, alerts):
    driver = Driver().send(row("x", 0), label("x", 10, True), label("x", 20, second))
    assert learned(driver) == [("x", True, "joined")]
    assert len(driver.alerts_of("labels_corrected")) == alerts


def test_without_a_default_rows_are_held_for_a_batch_that_is_later_than_their_wait():
    rows = [row(i, 10 * i) for i in range(1000)]
    labels = [label(i, 10 * i + 5 if i < 300 else max(10 * i + 5, 8000)) for i in range(1000)]
    assert Driver().send(*rows, *labels).counts == {"joined": 1000, "matched": 1000}


def test_a_stray_tombstone_with_no_time_does_not_cancel_a_much_later_row():
    driver = Driver(features={"time_field": "at"}, labels={"time_field": "at"})
    dated = [label(key, NOW_MS, {"label": True, "at": at}) for key, at in (("a", 10), ("x", 90_010))]
    driver.send(
        row("a", NOW_MS, {"at": 0}), row("x", NOW_MS, {"at": 90_000}), label("x", NOW_MS, None), *dated
    )
    assert driver.counts == {"joined": 2, "matched": 2, "orphan": 1}


def test_a_producer_whose_clock_is_wrong_moves_no_clock():
    later = NOW_MS + 10**10
    driver = Driver(features={"time_field": "at"}).send(
        row("x", NOW_MS, {"at": NOW_MS}), row("y", later, {"at": later})
    )
    assert driver.counts == {"waiting": 1, "rejected": 1}


def test_labels_known_to_be_lost_censor_rows_until_the_next_label():
    driver = Driver(labels={"default": False, "silence": "off"}).send(row("before", 0))
    driver.apply(Events.signal(LABELS_LOST))
    driver.send(row("during", 2000), row("after", 2600), label("stray", 2500)).tick(9000)
    assert learned(driver) == [("after", False, "defaulted")]
    assert driver.counts["censored"] == 2


def test_a_label_before_its_row_is_parked_for_the_wait():
    driver = Driver(models=COUNTING).send(label("x", 0), label("lost", 0), row("x", 1000), row("lost", 1001))
    assert labels_seen(driver) == [0, 1]
    assert driver.counts == {"joined": 1, "matched": 1, "orphan": 1, "waiting": 1}


def test_late_and_second_labels_never_reach_a_later_row():
    first = [row("twice", 0), row("slow", 0), label("twice", 1), label("twice", 2), label("slow", 1500)]
    driver = Driver().send(*first, row("twice", 1600), row("slow", 1600))
    assert driver.counts == {"joined": 1, "matched": 1, "repeated": 1, "expired": 1, "late": 1, "waiting": 2}


def test_settled_ids_are_capped_and_the_loss_counted():
    driver = Driver(labels={"max_remembered": 10})
    driver.send(*(row(i, i) for i in range(100)), *(label(i, i) for i in range(100)))
    assert driver.partition.join.forgotten == 90
    assert driver.send(label(89, 100), label(90, 100)).counts == {
        "joined": 100,
        "matched": 100,
        "parked": 1,
        "repeated": 1,
    }


@pytest.mark.parametrize(("every", "alerts"), [(50, 1), (200, 0)])
def test_an_alert_when_over_one_percent_of_labels_are_late(every, alerts):
    labels = sorted((10 * i + (1500 if i % every == 0 else 5), i) for i in range(1, 3000))
    driver = Driver().send(*(row(i, 10 * i) for i in range(3000)), *(label(i, time) for time, i in labels))
    assert len(driver.alerts_of("labels_late")) == alerts


def test_a_duplicate_is_predicted_but_not_kept_and_an_alert_names_the_settings():
    driver = Driver().send(*(row("x", i, {"a": i}) for i in range(10)), label("x", 20))
    assert len(driver.predictions) == 10
    assert [example["features"]["a"] for example in driver.examples] == [0]
    assert driver.counts == {"joined": 1, "matched": 1, "duplicate": 9}
    (alert,) = driver.alerts_of("duplicate_ids")
    assert "id_field" in alert["message"]
    assert "match" in alert["message"]


def test_with_match_all_one_label_settles_every_waiting_row_of_its_id():
    rows = [row("x", time, {"a": time}) for time in (0, 600, 700, 1300)]
    driver = Driver(labels={"match": "all"}).send(*rows, label("x", 1200))
    assert [example["features"]["a"] for example in driver.examples] == [600, 700]
    assert driver.counts == {"expired": 1, "joined": 2, "matched": 1, "waiting": 1}


def test_with_match_all_a_row_from_before_the_label_gets_it_though_it_comes_after():
    driver = Driver(labels={"match": "all", "default": False, "silence": "off"})
    driver.send(row("x", 0), label("x", 50)).send(row("x", 10), row("x", 60)).tick(5000)
    assert [(example["time"], example["label"]) for example in driver.examples] == [
        (0, True),
        (10, True),
        (60, False),
    ]


@pytest.mark.parametrize("tombstone", [None, b"null"])
def test_a_label_tombstone_cancels_its_row_and_a_feature_tombstone_is_skipped(tombstone):
    driver = Driver(labels={"default": False})
    driver.send(row("x", 0), row("y", 1, tombstone), label("x", 2), label("x", 3, tombstone)).tick(5000)
    assert driver.examples == []
    assert driver.counts == {"cancelled": 1, "matched": 2, "skipped": 1}


def test_under_a_time_field_a_tombstone_moves_no_clock_and_still_finds_its_row():
    driver = Driver(
        features={"time_field": "at"}, labels={"time_field": "at", "default": False, "silence": "off"}
    )
    driver.send(
        row("a", NOW_MS, {"at": 0}),
        row("x", NOW_MS, {"at": 5000}),
        row("b", NOW_MS, {"at": 5001}),
        label("x", NOW_MS, None),
    )
    assert driver.counts == {"defaulted": 1, "cancelled": 1, "matched": 1, "waiting": 1}


def test_a_time_far_ahead_is_rejected_and_moves_no_clock():
    driver = Driver(features={"time_field": "at"})
    driver.send(row("x", NOW_MS, {"at": NOW_MS}), row("ahead", NOW_MS, {"at": NOW_MS + 3_600_001}))
    assert driver.counts == {"waiting": 1, "rejected": 1}
    assert "'at'" in driver.rejects[0]["reason"]


def test_near_the_cap_rows_are_kept_by_a_hash_of_their_id():
    def kept(label_of):
        driver = Driver(labels={"max_waiting": 100}).send(*(row(i, 0) for i in range(300)))
        assert len(driver.predictions) == 300
        assert 90 < driver.counts["waiting"] <= 100
        assert driver.alerts_of("buffer_full")
        driver.send(*(label(i, 1, label_of(i)) for i in range(300)))
        assert driver.counts["unused"] == driver.counts["unsampled"] == 300 - driver.counts["joined"]
        return [int(example["id"]) for example in driver.examples]

    assert kept(lambda i: True) == kept(lambda i: i % 2 == 0) != list(range(len(kept(bool))))


def test_labels_with_the_same_time_as_their_rows_raise_no_alert():
    records = [make(i, 10) for make in (row, label) for i in range(100)]
    assert Driver().send(row("first", 0), *records, row("last", 11)).alerts == []


def test_parked_labels_are_capped():
    driver = Driver(labels={"max_waiting": 10}).send(*(label(i, 0) for i in range(50)))
    assert driver.counts == {"parked": 10, "orphan": 40}
    assert driver.alerts_of("labels_orphaned")


def test_an_id_field_joins_numbers_with_text_and_a_bare_label_by_its_key():
    driver = Driver(features={"id_field": "order.id"})
    rows = [row("user", 0, {"order": {"id": 7}}), row("user", 0, {"order": {"id": "8"}})]
    driver.send(*rows, label("user", 1, {"order": {"id": "7"}, "label": 1}), label(8, 1, 0))
    assert learned(driver) == [("7", True, "joined"), ("8", False, "joined")]


def test_a_last_batch_that_comes_early_and_slowly_is_no_loss():
    rng = random.Random(1)
    known = {i: 10 * i + 1 + rng.randrange(3000) for i in range(3000) if rng.random() < 0.2}
    batched = sorted(((time // 5000 + 1) * 5000, i) for i, time in known.items())
    labels = [label(i, time) for time, i in batched if time <= 30_000]
    last = [i for time, i in batched if time > 30_000][:25]  # By chance it is a small one.
    labels += [label(i, min(33_000 + 200 * n, 35_000)) for n, i in enumerate(last)]
    driver = Driver(labels={"wait": "20s", "default": False})
    driver.send(*(row(i, 10 * i) for i in range(3000)), *labels).tick(100_000)
    assert len(driver.examples) == 3000
