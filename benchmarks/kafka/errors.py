class BenchmarkError(Exception):
    """A system could not be run, or its output was wrong. It gets no figure."""
