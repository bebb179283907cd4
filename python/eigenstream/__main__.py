"""The `eigenstream` command."""

import signal
import sys

from eigenstream import _native


def main() -> int:
    # The command handles Ctrl-C itself.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(["eigenstream", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
