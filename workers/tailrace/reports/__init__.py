"""The parts of a report: one HTML page that needs no network and runs no script."""
