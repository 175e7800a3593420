"""The command line: arguments, progress and messages."""

import io
import sys
import time

from afterglare import clock
from afterglare.cli.app import app
from afterglare.errors import AfterglareError


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A terminal may lack ± or a user's own letters.
    began = time.monotonic()
    try:
        try:
            app(prog_name="afterglare")
        finally:
            if clock.seconds:
                print(clock.in_words(time.monotonic() - began), file=sys.stderr)
    except AfterglareError as error:
        sys.exit(f"afterglare: {error}")
    except OSError as error:
        sys.exit(
            f"afterglare: {error}. Check the path, its permissions and the free space, "
            "then run the same command again."
        )
