"""The rekeyer: it routes both inputs by id, for `rekey: true`."""
