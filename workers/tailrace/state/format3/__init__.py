"""Opens what release 0.3 stored, in journal format 3. `tests/state/` has such journals.

`entries` brings snapshots, segments and commands into the current layout, with `partition`, `pickles` and
`retrained` for what a snapshot holds. They write the bare data of version 1 of each part, which then migrates
itself as any stored part does.

The segments were committed under that release's join, and other rules would learn other rows than those that
it published. So `rules` and `silence` are a frozen copy of it, which must not be improved. `handover` then
passes the partition to the current join, and `upgrade` puts these steps together.
"""
