"""A rekeyer goes on from the windows that a released version saved. `write_windows` makes them."""

import numpy as np

from tailrace.agents.rekey.windows import WindowSnapshots
from tailrace.kafka.settings import KafkaSettings
from tailrace.records.decode import Source
from tests.memory_log import ADDRESS, Cluster, MemoryLog
from tests.state.write_formats import stored
from tests.state.write_windows import ROWS, SAVED_AT, decoded, feature_rows, routed_topology


def test_the_windows_of_format_3_give_the_next_rows_the_same_values():
    then = stored(3, "windows")
    cluster = Cluster()
    features, saved = Source("t.features", 0), Source("t.windows", 0)
    cluster.create(features.topic, 1)
    cluster.create(saved.topic, 1)
    cluster.stored(features).records = feature_rows()
    for record in then["records"]:
        cluster.stored(saved).append(None, record, 0)

    snapshots = WindowSnapshots(MemoryLog(cluster, KafkaSettings(routed_topology(), ADDRESS)))
    followed = snapshots.before(features, SAVED_AT, None)

    assert followed.offset == SAVED_AT
    np.testing.assert_array_equal(followed.over(decoded(SAVED_AT, ROWS)).numbers, then["numbers"])
