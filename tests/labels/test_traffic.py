"""Labels as they really arrive. The oracle is the traffic itself, which knows every row's last label."""

import random
from dataclasses import replace

import pytest

from tailrace.engine.pending import spilled
from tests.labels.traffic import DAY, DELAYS, HOUR, MINUTE, WAIT, Traffic
from tests.state.simulation import Simulation

LOSE_NO_LABEL = {
    "steady": lambda traffic: traffic,
    "nightly": lambda traffic: traffic.batched(1 / 7),
    "working days": lambda traffic: traffic.batched(1 / 7, days_off=2),
    "batches further apart than the wait": lambda traffic: traffic.batched(3),
    "such batches with true times": lambda traffic: traffic.batched(3, true_times=True),
    "such batches in no order": lambda traffic: traffic.batched(3, true_times=True, order="random"),
    "such batches in the order of their rows": lambda traffic: traffic.batched(
        3, true_times=True, order="row"
    ),
    "a first batch in chunks": lambda traffic: traffic.paused(-1, 6, catch_up_speed=8),
    "a short pause": lambda traffic: traffic.paused(15, 0.1),
    "a long pause": lambda traffic: traffic.paused(15, 5),
    "a long pause and a slow catch-up": lambda traffic: traffic.paused(15, 5, catch_up_speed=2),
    "both topics stall": lambda traffic: traffic.stalled(15, 5),
    "a row from the future": lambda traffic: traffic.one_ahead("rows", 59),
    "ten rows from the future": lambda traffic: traffic.one_ahead("rows", 30, count=10),
    "a label from the future": lambda traffic: traffic.one_ahead("labels", 45),
    "corrections": lambda traffic: traffic.corrected(0.1),
}


def both_ways(traffic, **settings):
    return traffic.as_backlog(**settings), traffic.live(**settings)


@pytest.mark.parametrize("pattern", LOSE_NO_LABEL)
def test_where_no_label_is_lost_every_row_is_learned_rightly_live_and_in_a_backlog(pattern):
    for outcome in both_ways(LOSE_NO_LABEL[pattern](Traffic(seed=1, waits=30, delays="long-tailed"))):
        assert outcome.wrong == []
        assert outcome.share_learned(but_last=8) == 1
        assert "censored" not in outcome.counts
        assert not outcome.alerts("labels_orphaned")


def test_batches_with_true_times_learn_the_same_rows_live_as_in_a_backlog():
    backlog, live = both_ways(Traffic(waits=12).batched(0.75, true_times=True), time_fields=True)
    assert list(live.learned.items()) == list(backlog.learned.items())
    assert backlog.share_learned() == 1


def test_a_label_past_its_wait_is_late_even_while_its_row_is_held():
    traffic = Traffic(waits=20)
    late = traffic.labels[50:-100:20]
    for sent in late:
        sent.time = sent.at = sent.at + WAIT
    traffic.labels.sort(key=lambda sent: sent.at)
    backlog, live = both_ways(traffic.batched(3, true_times=True), time_fields=True)
    assert live.learned == backlog.learned
    assert live.counts["late"] == backlog.counts["late"] == len(late)


@pytest.mark.parametrize("side", ["rows", "labels"])
@pytest.mark.parametrize("waits", [-30, -1.5, 1.5, 4])
def test_a_clock_that_is_steadily_off_teaches_no_false_label_and_an_alert_gives_the_offset(side, waits):
    offset_ms = waits * WAIT * (1 if side == "labels" else -1)
    traffic = Traffic(seed=2, waits=round(abs(waits)) + 10)
    for outcome in both_ways(traffic.clock_off(side, waits)):
        assert outcome.wrong == []
        assert outcome.share_learned(but_last=2) == 1
        assert outcome.alerts("clock_skew")[0]["offset_ms"] == pytest.approx(offset_ms, abs=WAIT / 8)


@pytest.mark.parametrize("side", ["rows", "labels"])
@pytest.mark.parametrize("waits", [-1.5, 1.5])
def test_a_clock_that_is_set_wrong_midway_teaches_no_false_label(side, waits):
    for outcome in both_ways(Traffic(seed=3, waits=25).clock_off(side, waits, since=15)):
        assert outcome.wrong == []
        assert outcome.counts.get("stale", 0) + outcome.counts.get("censored", 0) < 2.5 * 200
        assert outcome.counts["waiting"] < 3 * 200
        assert outcome.alerts("clock_skew")


def test_one_label_from_the_rows_clock_does_not_hide_the_offset():
    traffic = Traffic(seed=2, waits=25).clock_off("labels", 3)
    traffic.labels[700].stamp_ahead(-3 * WAIT)
    assert [outcome.wrong for outcome in both_ways(traffic)] == [[], []]


def test_one_of_several_label_producers_may_have_a_fast_clock():
    traffic = Traffic(seed=2, waits=20)
    for sent in traffic.rng.sample(traffic.labels, len(traffic.labels) // 4):
        sent.stamp_ahead(3 * WAIT)
    for outcome in both_ways(traffic):
        assert (outcome.wrong, outcome.share_learned()) == ([], 1)
        assert outcome.alerts("clock_skew")[0]["offset_ms"] == pytest.approx(3 * WAIT, rel=0.1)


@pytest.mark.parametrize("when", [lambda at: at + 3 * WAIT, lambda at: at - at % (4 * WAIT) + 4 * WAIT])
def test_rows_come_to_be_held_for_a_producer_that_delivers_behind_the_others(when):
    traffic = Traffic(seed=2, waits=60)
    for sent in traffic.labels[::3]:
        sent.at = when(sent.at)
    for outcome in both_ways(traffic):
        assert all(traffic.times[name] < traffic.moment(5) for name in outcome.wrong)
        assert outcome.share_learned(but_last=8) == 1


def test_rejected_labels_do_not_lower_the_rate_that_is_learned():
    traffic = Traffic(seed=2)
    for sent in traffic.labels[::3]:
        sent.value = "clicked"
    learned = list(traffic.as_backlog().learned.values())
    assert sum(learned) / len(learned) == pytest.approx(len(traffic.clicked) / len(traffic.rows), rel=0.05)


def test_without_a_default_a_batch_for_yesterday_is_learned_live_as_in_a_backlog():
    traffic = Traffic(waits=30, rate=0.5).batched(6, true_times=True)
    for sent in traffic.labels:
        sent.at += 2 * WAIT
    for outcome in both_ways(traffic, time_fields=True, labels={"default": None}):
        assert outcome.learned.keys() == traffic.clicked


def test_labels_so_far_ahead_that_they_are_rejected_raise_an_alert_with_the_offset():
    outcome = Traffic(waits=5).clock_off("labels", 8 * HOUR / WAIT).live()
    assert outcome.learned == {}
    assert outcome.alerts("rejects_common")[0]["offset_ms"] == pytest.approx(8 * HOUR, abs=2 * MINUTE)


COME_TOO_LATE = {
    "sent again": lambda traffic: traffic.sent_again(0.05, after=1.1),
    "all sent again, with new timestamps": lambda traffic: traffic.sent_again(1, after=3, true_times=False),
    "backfilled": lambda traffic: traffic.backfilled(10, 3, at=20),
    "rejected and sent again": lambda traffic: traffic.backfilled(10, 3, at=20, rejected_first=True),
    "the same, with new timestamps": lambda traffic: traffic.backfilled(10, 3, 20, True, true_times=False),
}


@pytest.mark.parametrize("pattern", COME_TOO_LATE)
def test_a_row_that_comes_after_its_wait_is_predicted_and_counted_and_never_defaulted(pattern):
    traffic = COME_TOO_LATE[pattern](Traffic(waits=25))
    for outcome in both_ways(traffic):
        accepted = len(traffic.rows) - outcome.counts.get("rejected", 0)
        assert len(outcome.driver.predictions) == accepted
        assert outcome.counts["stale"] == accepted - len(traffic.times) + len(traffic.unjoinable)
        assert (outcome.wrong, outcome.learned_twice, outcome.share_learned()) == ([], 0, 1)
        assert outcome.alerts("rows_stale")


def test_a_replay_of_both_topics_does_not_pass_for_ids_that_are_used_again():
    traffic = Traffic(waits=25)
    for records in (traffic.rows, traffic.labels):
        replayed = [sent for sent in records if traffic.moment(3) < sent.at < traffic.moment(6)]
        records += [replace(sent, at=sent.at + 5 * WAIT, time=sent.time + 5 * WAIT) for sent in replayed]
    for outcome in both_ways(traffic):
        assert (outcome.wrong, outcome.learned_twice) == ([], 0)


def test_ids_that_are_really_used_again_are_learned_each_time():
    traffic = Traffic(waits=30, rate=0.05)
    machine = {name: f"machine-{n % 300}" for n, name in enumerate(traffic.times)}
    for sent in traffic.rows + traffic.labels:
        sent.id = machine[sent.id]
    truth = {time: name in traffic.clicked for name, time in traffic.times.items()}
    for outcome in both_ways(traffic):
        assert all(example["label"] == truth[example["time"]] for example in outcome.driver.examples)
        assert len(outcome.driver.examples) > 0.93 * len(traffic.rows)


@pytest.mark.parametrize("delays", DELAYS)
@pytest.mark.parametrize("nightly", [False, True])
@pytest.mark.parametrize(("first_day", "days"), [(-1, 40), (100, 10)], ids=["late start", "ten days"])
def test_a_real_loss_leaves_out_the_rows_that_it_would_bias(first_day, days, nightly, delays):
    traffic = Traffic(wait=7 * DAY, waits=30, delays=delays).lost(first_day / 7, days / 7)
    outcome = (traffic.batched(1 / 7) if nightly else traffic).as_backlog(labels={"max_hold": "60d"})
    assert outcome.clicks_missed < 0.005
    assert outcome.share_learned() > 0.97
    assert outcome.alerts("labels_silent")
    assert outcome.alerts("labels_resumed")[-1]["lost"] > 0.5 * (days + min(first_day, 0)) * 40 / 7


def test_an_hour_lost_of_a_week_of_waiting_costs_few_rows():
    traffic = Traffic(wait=7 * DAY, waits=3, rows_per_wait=15_000, rate=0.4).lost(1.5, 1 / 168)
    outcome = traffic.as_backlog()
    assert outcome.alerts("labels_resumed")
    assert 0 < outcome.counts["censored"] < 0.06 * traffic.rows_per_wait
    assert outcome.clicks_missed < 0.005


@pytest.mark.parametrize("nightly", [False, True])
def test_a_rate_that_really_falls_is_learned(nightly):
    traffic = Traffic(
        waits=12, rows_per_wait=1400, rate=0.15, rate_at=lambda waits: 1 if waits < 6 else 1 / 3
    )
    assert (traffic.batched(1 / 7) if nightly else traffic).as_backlog().share_learned() == 1


@pytest.mark.parametrize("day", range(1, 4))
def test_a_lost_batch_is_found_though_the_weekend_was_a_longer_silence(day):
    traffic = Traffic(waits=3 * 21, rows_per_wait=100).lost(3 * (13 + day), 3).batched(3, days_off=2)
    outcome = traffic.as_backlog()
    assert outcome.clicks_missed < 0.005
    assert outcome.share_learned(but_last=12) > 0.9


def test_labels_that_are_rare_at_night_are_no_loss():
    traffic = Traffic(waits=96, rate_at=lambda waits: 1 if waits % 24 > 6 else 1 / 13).as_backlog()
    assert traffic.share_learned() > 0.98


def test_held_rows_count_as_waiting_until_the_hold_runs_out():
    traffic = Traffic(waits=20).lost(10, 100)
    held, given_up = traffic.as_backlog(), traffic.as_backlog(labels={"max_hold": "30m"})
    assert held.counts["waiting"] >= 10 * traffic.rows_per_wait * 0.95
    assert "censored" not in held.counts
    assert given_up.counts["waiting"] == pytest.approx(4 * traffic.rows_per_wait, rel=0.1)
    assert given_up.clicks_missed < 0.005
    assert ["held_ms" in alert for alert in given_up.alerts("labels_silent")] == [False, True]


def test_a_schedule_stops_raising_alerts_and_an_outage_still_does():
    traffic = Traffic(waits=10, rows_per_wait=1400).lost(8, 100).batched(1 / 7, days_off=2)
    alerts = traffic.as_backlog().alerts("labels_silent")
    assert [alert["time"] > traffic.moment(8) for alert in alerts if alert["time"] > traffic.moment(1.5)] == [
        True
    ]


def test_labels_whose_keys_match_no_row_teach_nothing_and_an_alert_shows_both_keys():
    traffic = Traffic(waits=5)
    for sent in traffic.labels:
        sent.id = f'"{sent.id}"'
    outcome = traffic.live()
    assert outcome.learned == {}
    assert all(made["cold"] for made in outcome.driver.predictions)
    message = outcome.alerts("labels_orphaned")[0]["message"]
    assert "'r" in message
    assert "'\"r" in message
    assert "quoted" in message


@pytest.mark.parametrize("labels_a_batch", [2, 6, 14, 25, 120])
def test_early_learning_is_unbiased_whatever_the_size_of_a_batch(labels_a_batch):
    outcome = Traffic(seed=4).batched(labels_a_batch / 40).as_backlog(labels={"early": True})
    assert outcome.mean_over_truth() == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("skew", [0, -2])
def test_batch_sizes_spilling_and_crashes_change_nothing(skew, monkeypatch):
    monkeypatch.setattr(spilled, "PAGE_ROWS", 8)
    traffic = Traffic(waits=12, rows_per_wait=100, rate=0.4).lost(4, 1.5).sent_again(0.05, 2).paused(8, 2)
    records = [record for _, record in traffic.clock_off("labels", skew).one_ahead("rows", 30).records()]
    inputs = [[record for record in records if record.is_label == side] for side in (False, True)]
    defined = traffic.driver(labels={"early": True}, drift={}).topology
    calm, disturbed = (Simulation(defined, inputs, rng).run(False) for rng in (None, random.Random(1)))
    assert disturbed.crashes
    assert disturbed.most_spilled
    assert disturbed.state.partition.counts["censored"]
    assert disturbed.published == calm.published


def random_mix(seed):
    rng = random.Random(seed)
    traffic = Traffic(seed, waits=60, rate=rng.choice([0.1, 0.2, 0.4]), delays=rng.choice(list(DELAYS)))
    true_times = rng.random() < 0.5
    faults = [
        lambda: traffic.corrected(0.02),
        lambda: traffic.lost(-1, rng.uniform(2, 6)),
        lambda: traffic.lost(rng.uniform(10, 15), rng.uniform(1.5, 3)),
        lambda: traffic.backfilled(20, 1, at=25, rejected_first=rng.random() < 0.5),
        lambda: traffic.sent_again(0.05, rng.uniform(1.1, 4), true_times=rng.random() < 0.5),
        lambda: traffic.batched(rng.choice([0.01, 1 / 7, 0.5, 1.5]), true_times, days_off=rng.choice([0, 2])),
        lambda: traffic.paused(rng.uniform(28, 32), rng.choice([0.01, 0.5, 3]), true_times),
        lambda: traffic.stalled(rng.uniform(38, 42), rng.uniform(0.5, 3)),
        lambda: traffic.one_ahead(rng.choice(["rows", "labels"]), rng.randint(30, 40)),
        lambda: traffic.clock_off(rng.choice(["rows", "labels"]), rng.choice([-2, -1.2, 1.2, 1.9])),
    ]
    for fault in faults:
        if rng.random() < 0.35:
            fault()
    return traffic


@pytest.mark.parametrize("seed", [*range(10), 15, 194])
def test_random_mixes_teach_the_truth(seed):
    for outcome in both_ways(random_mix(seed), labels={"early": seed % 3 == 0}):
        assert (outcome.contradicted, outcome.learned_twice) == ([], 0)
        assert outcome.share_learned(but_last=8) >= 0.95
        assert outcome.mean_over_truth() == pytest.approx(1, abs=0.1)
