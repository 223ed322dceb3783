"""Opens what release 0.3 stored, in journal format 3. `tests/state/formats/` has such journals.

`entries` brings snapshots and segments into the current layout. The segments were committed under that
release's join, and other rules would learn other rows than those that it published. So `rules` and `silence`
are a frozen copy of it, which must not be improved. `handover` then passes the partition to the current join,
and `upgrade` puts these steps together.
"""
