"""The command `convmill`."""

import os
import signal
import sys

from convmill import _core


def main() -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and `| head` should end the command quietly.
    return _core.command_line([os.fsencode(word) for word in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
