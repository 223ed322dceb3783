"""The optional features. `stage` has their contract, and `table` their order."""
