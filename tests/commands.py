"""A command that is still running, and what it has stored so far."""

import contextlib
import json
import signal
import subprocess
import time

from afterglare.runs.folder import RunFolder


def finished(folder):
    return RunFolder(folder).results if (folder / "run.json").exists() else {}


def everything(folder):
    """All that must not depend on how a run was shared out or interrupted."""
    run = RunFolder(folder)
    arrays = {
        episode: {name: array.tobytes() for name, array in run.arrays(episode).items()}
        for episode in run.results
    }
    lines = sorted((folder / "episodes.jsonl").read_text().splitlines())
    return lines, arrays, json.loads((folder / "summary.json").read_text())


@contextlib.contextmanager
def under_way(afterglare_command, folder, *arguments, episodes=1):
    """Yields the driver once it has finished `episodes` more. Leaving waits for all its workers."""
    (command, environment), wanted = afterglare_command, len(finished(folder)) + episodes
    with subprocess.Popen(
        [command, *map(str, arguments), "--out", folder],
        env=environment,
        cwd=folder.parent,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background job ignores Ctrl-C, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as driver:
        while len(finished(folder)) < wanted:
            assert driver.poll() is None, driver.stderr.read()
            time.sleep(0.02)
        yield driver
        # The pipe closes only once every worker has gone too.
        driver.said = driver.communicate(timeout=120)[1]
