"""Release 0.1.0 as a command, to time beside today's code.

It runs on today's Python and libraries, apart from eumdac, whose interface has changed since.
"""

import subprocess
import sys
from functools import cache
from pathlib import Path

COMMIT = "4cf111f"

_ROOT = Path(__file__).parents[1]


@cache
def release_command() -> tuple[str, ...]:
    folder = _ROOT / "build" / COMMIT
    if not (folder / "eumdac").exists():
        folder.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=_ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
        subprocess.run([*pip, "-c", folder / "constraints.txt", "eumdac"], check=True)
    program = "from flows.cli import main; main()"
    return "env", f"PYTHONPATH={folder}", sys.executable, "-P", "-c", program
