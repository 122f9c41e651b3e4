"""The `pistar` command, which is also `python -m pistar`."""

import signal
import sys

from pistar import _native


def main() -> int:
    # The command has handlers of its own, and Python's would wait for it to end.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(sys.executable, sys.argv[0], sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
