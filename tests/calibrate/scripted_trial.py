"""A trial that does what the test has listed for it: python scripted_trial.py FOLDER WORDS..."""

import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

folder = Path(sys.argv[1])
starts = folder / "starts"
number = len(starts.read_text().splitlines()) if starts.exists() else 0
act = json.loads((folder / "acts").read_text())[number]
pids = [os.getpid()]
if act == "hang":  # with a worker in a session of its own, as torchrun's are
    pids.append(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
with starts.open("a") as file:
    print(json.dumps({"pids": pids, "words": sys.argv[2:]}), file=file)

if act == "hang":
    while True:
        print("waiting for rank 1")
        time.sleep(0.05)
if act == "garbage":
    sys.stdout.buffer.write(bytes(range(256)) * 999 + b"\nstep_s: nan\nstep_s: -1\n")
    sys.exit(0)
if act == "oom":
    sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.")
if act == "host":
    bytearray(1 << 60)
if act == "ignore the flags":
    print("--- arguments ---\n world_size ........ 1\n--- end of arguments ---")
    sys.exit(0)
for step in itertools.count(1):
    if step == 6 and act == "crash":
        raise RuntimeError("NCCL error")
    if step == 4 and act == "pause":
        (folder / "paused").touch()
        while not (folder / "go").exists():
            time.sleep(0.02)
    print(f"step_s: {act if isinstance(act, float) else 3.0}")
    time.sleep(600 if step == 12 else 0)  # the tuner must end it
