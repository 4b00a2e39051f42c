"""The `marltui` command."""

import gc
import os
import sys


def main() -> None:
    # Checked before the imports, which need POSIX file locks.
    if os.name != "posix":
        sys.exit("marltui runs on Linux and macOS. On Windows, install it inside WSL.")

    gc.disable()  # collections during the imports find nothing
    from marltui.cli.app import run_cli

    gc.freeze()
    gc.enable()
    run_cli()


if __name__ == "__main__":
    main()
