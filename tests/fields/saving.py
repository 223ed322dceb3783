"""The real command, with the rekeyer's windows saved every SAVE_EVERY_S seconds."""

import os

from tailrace.__main__ import main
from tailrace.agents.rekey import windows as routed_windows

if __name__ == "__main__":
    routed_windows.SAVE_EVERY_S, routed_windows.SAVED_BYTES_PER_S = float(os.environ["SAVE_EVERY_S"]), 1e12
    main()
