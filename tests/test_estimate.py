"""`estimate`: the cost of a list of commands."""

from pathlib import Path

import pytest
import toy

from afterglare import api
from afterglare.errors import InputError
from afterglare.tools.estimating import read_commands

EVAL = "afterglare eval --policy sharing:famous_but_miswired --episodes 30 --out run"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def estimated(*lines):
    Path("commands.txt").write_text("\n".join(lines))
    return api.estimate("commands.txt")


@pytest.mark.usefixtures("on_the_bridge")
def test_its_queries_are_those_that_are_made_and_left(command, monkeypatch):
    (before,) = estimated(EVAL, "afterglare compare run")
    assert not Path("run").exists()
    calls, act = [], toy.Driver.act
    monkeypatch.setattr(toy.Driver, "act", lambda *given: calls.append(1) or act(*given))
    assert command(*EVAL.split()[1:]).returncode == 0
    # This policy always runs to the step limit.
    assert before.queries == pytest.approx(len(calls), rel=0.03)
    assert estimated(EVAL)[0].queries == 0
    printed = command("estimate", "commands.txt").stdout
    assert "up to 0 queries and 0 gradient steps" in printed


@pytest.mark.slow
@pytest.mark.usefixtures("libero_here")
def test_what_earlier_commands_will_make_has_a_stand_in():
    costs = estimated(
        "afterglare collect --tasks colour_dependent:0 --out data",
        "afterglare train --data data --steps 5000 --out mine",
        "afterglare harden --policy mine --steps 70 --out harder",
        "afterglare eval --policy mine --defence harder --patch later --out test",
    )
    assert [each.gradient_steps for each in costs] == [0, 5000, 70, 0]
    assert [each.queries > 0 for each in costs] == [False, False, True, True]
    assert all(0 < each.seconds <= each.longest for each in costs)
    assert [each.name for each in Path().iterdir()] == ["commands.txt"]


def test_a_list_is_read_as_people_save_it():
    typed = "\ufeff# Mine\r\n\r\n  afterglare eval \\\r\n --episodes 3 --known # three\r\n"
    (command,) = read_commands(typed.encode())
    assert (command.episodes, command.known) == (3, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "no command to estimate"),
        ("touch made", "plain afterglare command"),
        ("afterglare eval --out $(touch made)", "no variable or loop"),
        ("afterglare eval --out 'a", "No closing quotation"),
        ("afterglare eval --episode 3", "No such option"),
        ("afterglare eval --episodes 0", "must be from 1"),
        ("afterglare doctor", "has no estimate"),
        ("afterglare audit --budget 1h", "its own estimates"),
        pytest.param("#" * 2_000_000, "over 1 MiB", id="long"),
    ],
)
def test_what_cannot_be_estimated_is_named(line, message):
    with pytest.raises(InputError, match=message):
        estimated(line)
    assert not Path("made").exists()
