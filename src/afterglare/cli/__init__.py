"""The command line: arguments, progress and messages."""

import sys

from afterglare.cli.app import app
from afterglare.errors import AfterglareError


def main() -> None:
    try:
        app(prog_name="afterglare")
    except AfterglareError as error:
        sys.exit(f"afterglare: {error}")
    except OSError as error:
        sys.exit(
            f"afterglare: {error}. Check the path, its permissions and the free space, "
            "then run the same command again."
        )
