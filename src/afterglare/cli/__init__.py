"""The command line: arguments, progress and messages."""

import io
import sys

from afterglare.cli.app import app
from afterglare.errors import AfterglareError


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A terminal may lack ± or a user's own letters.
    try:
        app(prog_name="afterglare")
    except AfterglareError as error:
        sys.exit(f"afterglare: {error}")
    except OSError as error:
        sys.exit(
            f"afterglare: {error}. Check the path, its permissions and the free space, "
            "then run the same command again."
        )
