"""Puts questions to driver.cpp."""

import json
import subprocess

from command import BUILD


def answers(questions):
    done = subprocess.run(
        [BUILD / "tests" / "oracle_driver"],
        input=json.dumps(questions),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
