"""`!command` and `%%bash`, in a sandbox that has no terminal and must keep no thread."""

import codecs
import subprocess
import sys
import threading
from typing import Any


def run(command: str) -> int:
    """Prints both of its streams as they come, as a notebook does. Gives the exit code."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    with subprocess.Popen(
        command, shell=True, bufsize=0, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        assert process.stdout
        while piece := process.stdout.read(1 << 16):
            print(decoder.decode(piece), end="", flush=True)
        sys.stdout.write(decoder.decode(b"", final=True))
    return process.returncode


def end_script_thread(magics: dict[str, Any]) -> None:
    """IPython keeps a thread for its script magics, and a kernel with a thread has no rollback."""
    scripts: Any = magics.get("ScriptMagics")
    if getattr(scripts, "event_loop", None) and all(
        process.returncode is not None for process in scripts.bg_processes
    ):
        scripts.stop_event_loop()
        # asyncio's thread that waited for the script may still be about to end.
        for thread in threading.enumerate():
            if "waitpid-" in thread.name:
                thread.join(1)
