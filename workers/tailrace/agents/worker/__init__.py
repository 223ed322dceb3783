"""The worker: it restores the partitions that it is assigned, applies their records, and commits."""
