#!/bin/sh
set -e
# Numba ignores a cache that it cannot write to, so it gets a copy of the image's.
cp -R /opt/tailrace/compiled/. "$NUMBA_CACHE_DIR"
exec tailrace "$@"
