"""The rows that wait for their labels, in memory or spilled to disk."""
