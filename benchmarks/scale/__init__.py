"""How a worker bears size: long waits, many partitions, and a long run."""
