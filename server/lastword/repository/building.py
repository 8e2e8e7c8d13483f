"""Builds the first version of a model that names a `source`.

The work is done by a child process. Unlike a thread it can be stopped at once, and the memory that it
used goes back to the system.
"""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path

from lastword.core.errors import ModelError


async def build(source: str, model_folder: Path, precision: str | None, *, offline: bool) -> None:
    # Its progress bars go to our standard error, and its reason for failing comes back on standard output.
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "lastword.convert", source, model_folder, precision or ""),
        env=os.environ | ({"HF_HUB_OFFLINE": "1"} if offline else {}),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        complaint, _ = await child.communicate()
    finally:
        with suppress(ProcessLookupError):
            child.terminate()
        await child.wait()
    if child.returncode and offline and b"offline mode" in complaint.lower():
        raise ModelError(
            f"{source} must be downloaded, which --offline forbids: build it with `lastword pull`"
        )
    if child.returncode:
        reason = complaint.decode(errors="replace").strip()
        raise ModelError(reason or f"the build ended with status {child.returncode}")
