"""Run as `python3 contrib/lab COMMAND`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    sys.dont_write_bytecode = True  # root's files do not belong in a user's checkout

    from lab.cli import main

    sys.exit(main())
