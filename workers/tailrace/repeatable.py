"""Takes Python's random string hashing out of a model's answers."""

import os
import sys


def fix_hash_seed() -> None:
    """Start this process again with hash seed 0, unless it has it.

    Some River models iterate over sets of field names, so the seed decides the order of their sums
    and of their random draws. Two workers must agree on it to replay each other's journal.
    """
    if os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONHASHSEED": "0"})
