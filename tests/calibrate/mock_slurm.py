"""sbatch, squeue and scancel for one machine. As in Slurm, a job is no descendant of sbatch."""

import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

PROGRAMS = {
    "sbatch": 'printf "%s\\n" "$@" > {0}/draft; mv {0}/draft {0}/submitted\n'
    'echo "Submitted batch job 7"; sleep 600',
    "squeue": "echo >> {0}/asked; cat {0}/state",
    "scancel": 'echo "$1" > {0}/cancel; while [ -s {0}/state ]; do sleep 0.02; done',
}


class MockSlurm(threading.Thread):
    """Takes one job, and holds it in the queue until squeue has been called so many times."""

    def __init__(self, folder: Path, pending_for: int):
        super().__init__(daemon=True)
        self.folder, self.pending_for = folder, pending_for
        self.options, self.cancelled = {}, False
        folder.mkdir()
        for name, body in PROGRAMS.items():
            (folder / name).write_text(f"#!/bin/sh\n{body.format(shlex.quote(str(folder)))}\n")
            (folder / name).chmod(0o755)
        (folder / "state").write_text("PENDING\n")
        (folder / "asked").touch()
        self.path = f"{folder}{os.pathsep}{os.environ['PATH']}"

    def _until(self, condition):
        deadline = time.monotonic() + 120
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.02)

    def run(self):
        self._until((self.folder / "submitted").exists)
        words = (self.folder / "submitted").read_text().splitlines()
        while words[0].startswith("--"):
            name, _, value = words.pop(0).partition("=")
            self.options[name] = value
        self._until(lambda: (self.folder / "asked").stat().st_size >= self.pending_for)
        with open(self.options["--output"], "ab") as log:
            job = subprocess.Popen([sys.executable, "-u", *words], stdout=log)
        (self.folder / "state").write_text("RUNNING\n")
        cancel, wanted = self.folder / "cancel", f"--name={self.options['--job-name']}\n"
        self._until(lambda: cancel.exists() and cancel.read_text() == wanted)
        job.terminate()
        self.cancelled = job.wait() == -signal.SIGTERM and cancel.read_text() == wanted
        (self.folder / "state").write_text("")
