"""What a task file can ask of LIBERO, which takes seconds to import. A test compares the two."""

from typing import NamedTuple

from afterglare.sim.colour_tasks import BALL_COLOURS


class Surface(NamedTuple):
    name: str
    kind: str


class Kind(NamedTuple):
    """`joints` counts its doors, drawers and knobs, and `states` are what they can be."""

    regions: tuple[str, ...] = ()
    joints: int = 0
    states: tuple[str, ...] = ()
    can_be_fixture: bool = True
    can_be_object: bool = True


# The work surface of each problem class.
SURFACES = {
    "libero_floor_manipulation": Surface("floor", "floor"),
    "libero_tabletop_manipulation": Surface("main_table", "table"),
    "libero_coffee_table_manipulation": Surface("coffee_table", "coffee_table"),
    "libero_kitchen_tabletop_manipulation": Surface("kitchen_table", "kitchen_table"),
    "libero_living_room_tabletop_manipulation": Surface("living_room_table", "living_room_table"),
    "libero_study_tabletop_manipulation": Surface("study_table", "study_table"),
}
# How many names each takes. LIBERO's true, false and printjointstate only serve its debugging.
PREDICATES = {"on": 2, "in": 2, "up": 1, "open": 1, "close": 1, "turnon": 1, "turnoff": 1}
# LIBERO has their classes, and not their meshes.
WITHOUT_ASSETS = ("cherries", "corn", "mayo")

_LOOSE = """akita_black_bowl alphabet_soup bbq_sauce butter chefmate_8_frypan chocolate_pudding
cookies cream_cheese glazed_rim_porcelain_ramekin ketchup macaroni_and_cheese milk
new_salad_dressing orange_juice plate popcorn salad_dressing tomato_sauce white_bowl"""
_PLAIN = """black_book moka_pot porcelain_mug rack red_coffee_mug white_yellow_mug wine_bottle
yellow_book"""
LEVELS = ("top_region", "middle_region", "bottom_region")
_OPENS = ("open", "close")

KINDS = {
    **dict.fromkeys(_LOOSE.split(), Kind(can_be_fixture=False)),
    **{f"{colour}_ball": Kind(can_be_fixture=False) for colour in BALL_COLOURS},
    **dict.fromkeys(_PLAIN.split(), Kind()),
    "basin_faucet": Kind(("cold_water", "hot_water"), 1, can_be_object=False),
    "basket": Kind(("contain_region",), can_be_fixture=False),
    "bowl_drainer": Kind(("left_region", "right_region")),
    "desk_caddy": Kind(tuple(f"{s}_contain_region" for s in ("left", "right", "front", "back"))),
    "dining_set_group": Kind(("center_region",)),
    "faucet": Kind(joints=1),
    "flat_stove": Kind(("burner", "cook_region"), 1, ("turnon", "turnoff")),
    "microwave": Kind(("heating_region", "top_side"), 1, _OPENS),
    "short_cabinet": Kind(LEVELS, 3, _OPENS),
    "short_fridge": Kind(("upper_region", "middle_region", "lower_region"), 1, _OPENS),
    "slide_cabinet": Kind(("slide_site",), 1),
    "white_cabinet": Kind((*LEVELS, "top_side"), 3, _OPENS),
    "white_storage_box": Kind(("top_side", "bottom_side", "left_side", "right_side")),
    "window": Kind(joints=1),
    "wine_rack": Kind(("top_region",)),
    "wooden_cabinet": Kind((*LEVELS, "top_side"), 3, _OPENS),
    "wooden_shelf": Kind((*LEVELS, "top_side")),
    "wooden_tray": Kind(("contain_region",)),
    "wooden_two_layer_shelf": Kind(("top_region", "bottom_region", "top_side")),
}
