"""The `convtune` command: this process becomes the package's program."""

import os
import signal
import sys
from typing import NoReturn

from convtune._installation import PROGRAM, program_environment


def main() -> NoReturn:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(PROGRAM, [str(PROGRAM), *sys.argv[1:]], program_environment())


if __name__ == "__main__":
    main()
