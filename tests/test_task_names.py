"""Suites under the names that papers, datasets and hurried hands give them."""

import pytest

from afterglare.errors import InputError
from afterglare.sim.tasks import select_tasks


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((name, "libero_10") for name in ("libero_long", "LIBERO-Long", "LIBERO Long", "long")),
        *((name, "libero_10") for name in ("libero10", "libero 10", "libero_10_no_noops")),
        ("libero_object_no_noops:1,3", "libero_object:1,3"),
        ("object", "libero_object"),
        ("Spatial:0 goal:2-3, long:9", "libero_spatial:0,libero_goal:2-3,libero_10:9"),
        ("LIBERO-90:89", "libero_90:89"),
        ("color_dependent", "colour_dependent"),
        ("Color invariant:1;color-similar", "colour_invariant:1,colour_similar"),
    ],
)
def test_another_name_of_a_suite_gives_its_own_tasks(typed, meant):
    assert select_tasks(typed) == select_tasks(meant)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("libero_spacial", "libero_spatial"),
        ("libero_objects:3", "libero_object"),
        ("libro_goal", "libero_goal"),
        ("libero_lnog", "libero_10"),
        ("libero_goal_swap", "libero_goal"),
        ("color_dependant", "colour_dependent"),
        ("similar", "colour_similar"),
        ("90", "libero_90"),
        ("libero_100", "libero_90,libero_10"),
    ],
)
def test_a_slip_is_refused_with_the_nearest_name(typed, offered):
    with pytest.raises(InputError, match=rf"Did you mean {offered}\?"):
        select_tasks(typed)


@pytest.mark.parametrize("typed", ["calvin", "libero_kitchen", "libero"])
def test_a_name_like_no_suite_gets_only_the_list(typed):
    with pytest.raises(InputError, match=r"Choose from libero_spatial.*colour_similar\.$"):
        select_tasks(typed)


def test_a_number_after_a_suite_is_not_taken_for_another_suite():
    with pytest.raises(InputError, match=r"libero_goal:10\. For the suite, write libero_10"):
        select_tasks("spatial,object,goal,10")
