"""The `marltui` command."""

import os
import sys

from marltui.startup import without_collections


def main() -> None:
    # Checked before the imports, which need POSIX file locks.
    if os.name != "posix":
        sys.exit("marltui runs on Linux and macOS. On Windows, install it inside WSL.")

    with without_collections():
        from marltui.cli.dashboard import open_dashboard
        from marltui.cli.output import has_terminal
        from marltui.processes import leave_deleted_directory

    if leave_deleted_directory():
        print(
            "marltui: the working directory has been deleted, so paths start at /.", file=sys.stderr
        )
    if not sys.argv[1:] and has_terminal():
        open_dashboard(None)
    with without_collections():
        from marltui.cli.app import run_cli

    run_cli()


if __name__ == "__main__":
    main()
