"""A compiler launcher for the baselines: `python timed.py JOURNAL COMPILER ARGUMENTS...`.

Appends each compile's object, GPU architectures and CPU seconds to JOURNAL. While the variable
CONFIGURE_ONLY is set, it refuses all but CMake's own tests.
"""

import os
import re
import sys


def architectures(command: str) -> str:
    return " ".join(sorted(set(re.findall(r"\b(?:sm|compute)_\d+[af]?\b", command))))


def main(journal: str, *command: str) -> int:
    if "/CMakeFiles/" in os.getcwd():  # noqa: PTH109
        os.execvp(command[0], command)
    if "CONFIGURE_ONLY" in os.environ:
        return 1
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    if not status:
        output, seconds = command[command.index("-o") + 1], usage.ru_utime + usage.ru_stime
        with open(journal, "a") as file:  # noqa: PTH123
            file.write(f"{output}\t{architectures(' '.join(command))}\t{seconds:.2f}\n")
    return bool(status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
