"""Runs the program once."""

import sys
import tempfile

from common import conclude, finish, new_folder, run_program, start


def main() -> int:
    with tempfile.TemporaryDirectory() as root:
        _, failure = finish(start(new_folder(root), "program"))
    return conclude([failure])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as"]:
        run_program()
    else:
        sys.exit(main())
