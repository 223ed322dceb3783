"""The JSON records that Tailrace publishes. `records.schemas` describes each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from orjson import dumps

from tailrace.compiled import Floats
from tailrace.records.outputs import Alert, Examples, Outputs
from tailrace.topology import Topology
from tailrace.topology.values import Class, class_name

LONGEST_REJECTED_KEY = 1_024


class Encoded(NamedTuple):
    keys: list[bytes | None]
    values: list[bytes]


class Encoder:
    def __init__(self, topology: Topology, partition: int) -> None:
        self._topology, self._task, self._partition = topology, topology.task, partition

    def all(self, outputs: Outputs) -> dict[str, Encoded]:
        """The records of each output that is on, by topic."""
        topics = self._topology.output_topics
        encoded = {topics["predictions"]: self.predictions(outputs)}
        if "votes" in topics and len(outputs.voices) > 1:
            encoded[topics["votes"]] = self.votes(outputs)
        if outputs.examples:
            encoded[topics["examples"]] = self.examples(outputs.examples, outputs.classes)
        return encoded | {
            topics["alerts"]: self.alerts(outputs.alerts),
            topics["rejects"]: self.rejects(outputs),
        }

    def predictions(self, outputs: Outputs) -> Encoded:
        made = outputs.predictions
        served = made.answers.served
        called = self._called(served, outputs.classes)
        rows = (made.ids, made.times_ms.tolist(), called, made.versions.tolist(), made.cold.tolist())
        if self._task == "regression":
            values = [
                dumps(
                    {"id": row_id, "time": time, "prediction": call, "model_version": version, "cold": cold}
                )
                for row_id, time, call, version, cold in zip(*rows, strict=True)
            ]
            return Encoded(made.keys, values)
        detail = "probability" if self._task == "binary" else "probabilities"
        values = [
            dumps(
                {
                    "id": row_id,
                    "time": time,
                    "prediction": call,
                    detail: p,
                    "model_version": version,
                    "cold": cold,
                }
            )
            for row_id, time, call, version, cold, p in zip(
                *rows, self._answers(served, outputs), strict=True
            )
        ]
        return Encoded(made.keys, values)

    def votes(self, outputs: Outputs) -> Encoded:
        made, voices = outputs.predictions, outputs.voices
        by_voice = [self._answers(made.answers.votes[:, n], outputs) for n in range(len(voices))]
        rows = zip(made.ids, zip(*by_voice, strict=True), made.weights.tolist(), strict=True)
        values = [
            dumps({"id": row_id, "votes": dict(zip(voices, votes)), "weights": dict(zip(voices, weights))})  # noqa: B905
            for row_id, votes, weights in rows
        ]
        return Encoded(made.keys, values)

    def examples(self, examples: Examples, classes: Sequence[Class]) -> Encoded:
        rows = zip(
            examples.ids,
            examples.times_ms.tolist(),
            examples.label_times_ms,
            examples.features,
            examples.labels,
            self._called(examples.served, classes),
            examples.defaulted,
            strict=True,
        )
        values = [
            dumps(
                {
                    "id": row_id,
                    "time": time,
                    "label_time": label_time,
                    "features": features,
                    "label": label,
                    "prediction": call,
                    "outcome": "defaulted" if defaulted else "joined",
                }
            )
            for row_id, time, label_time, features, label, call, defaulted in rows
        ]
        return Encoded(examples.keys, values)

    def alerts(self, alerts: list[Alert]) -> Encoded:
        values = [
            dumps(
                {"kind": kind, "partition": self._partition, "time": time_ms, "message": message, **figures}
            )
            for _, kind, time_ms, message, figures in alerts
        ]
        return Encoded([None] * len(values), values)

    def rejects(self, outputs: Outputs) -> Encoded:
        encoded, topology = Encoded([], []), self._topology
        for topic, block in (
            (topology.features.topic, outputs.features),
            (topology.labels.topic, outputs.labels),
        ):
            if not any(block.rejects):
                continue
            for offset, key, reject in zip(block.offsets.tolist(), block.keys, block.rejects, strict=True):
                if reject:
                    where = {"topic": topic, "partition": self._partition, "offset": offset}
                    encoded.keys.append(key and key[:LONGEST_REJECTED_KEY])
                    encoded.values.append(dumps(where | {"reason": reject.reason, "value": reject.value}))
        return encoded

    def _called(self, served: Floats, classes: Sequence[Class]) -> list[Any]:
        """The number, or the likeliest class. Before any class is known there is none to name."""
        calls: list[Any]
        if self._task == "multiclass":
            best = np.where(served.any(axis=1), served.argmax(axis=1), -1)
            calls = [classes[code] if code >= 0 else None for code in best.tolist()]
        else:
            calls = (served[:, 1] > served[:, 0] if self._task == "binary" else served[:, 0]).tolist()
        return calls

    def _answers(self, answers: Floats, outputs: Outputs) -> list[Any]:
        """For each row a number, the probability of true, or one for each class. NaN is written as null."""
        if self._task != "multiclass":
            numbers: list[float] = answers[:, -1].tolist()
            return numbers
        names = list(map(class_name, outputs.classes))
        return [
            dict(zip(names[:known], chances, strict=False)) if chances[0] == chances[0] else None
            for chances, known in zip(
                answers.tolist(), outputs.predictions.known_classes.tolist(), strict=True
            )
        ]
