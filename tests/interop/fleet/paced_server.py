"""The `lastword` command, except that a model waits before each step.

The file that PACE_FILE names begins with the seconds to wait. Any change to that file also ends a wait.
A negative number kills the engine.
"""

import os
import time
from pathlib import Path

from lastword import cli
from lastword.hosting.worker import TimeSlicer


def wait_for_step(_):
    file, began = Path(os.environ["PACE_FILE"]), time.monotonic()
    pace = file.read_text()
    while time.monotonic() - began < float(pace.split()[0]) and file.read_text() == pace:
        time.sleep(0.05)
    if file.read_text().startswith("-"):
        raise RuntimeError("the test has broken this model")


if __name__ == "__main__":
    assert TimeSlicer.acquire, "a worker no longer calls this before each step"
    TimeSlicer.acquire = wait_for_step
    cli.main()
