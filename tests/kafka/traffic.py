"""Rows and their labels at a steady rate, whatever becomes of the workers and the brokers."""

import itertools
import threading
from contextlib import contextmanager

from tests.streams import examples, label, row

DELAY_ROWS = 100


@contextmanager
def steady_traffic(job, rows_a_second=150):
    """Yield the list of the rows sent. All their labels have been sent when the block ends."""
    pairs, stop = [], threading.Event()

    def send():
        source = examples(10**9)
        while not stop.wait(0.1):
            numbers = range(len(pairs), len(pairs) + rows_a_second // 10)
            pairs.extend(itertools.islice(source, len(numbers)))
            late = [i - DELAY_ROWS for i in numbers if i >= DELAY_ROWS]
            job.post([row(i, 0, pairs[i][0]) for i in numbers] + [label(i, 0, pairs[i][1]) for i in late])

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield pairs
    finally:
        stop.set()
        thread.join()
    job.send([label(i, 0, pairs[i][1]) for i in range(max(len(pairs) - DELAY_ROWS, 0), len(pairs))])
