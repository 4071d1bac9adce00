"""Procedural household objects. A family adds the object of one `ObjectSpec` to a `Builder`."""

from collections.abc import Callable

from tidygym.assets.materials import Rng
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.objects import goods, kitchen_tools, vessels, workshop_tools
from tidygym.assets.procedural.objects.sub_families import ObjectSpec

Family = Callable[[Builder, Rng, ObjectSpec], None]

UPRIGHT_FAMILIES: dict[str, Family] = {
    "box": goods.build_box,
    "bottle": goods.build_bottle,
    "jar": goods.build_jar,
    "book": goods.build_book,
    "cutting_board": goods.build_cutting_board,
    "plate": vessels.build_plate,
    "bowl": vessels.build_bowl,
    "mug": vessels.build_mug,
    "pot": vessels.build_pot,
    "pan": vessels.build_pan,
    "tray": vessels.build_tray,
}
TOOL_FAMILIES: dict[str, Family] = {
    "spoon": kitchen_tools.build_spoon,
    "fork": kitchen_tools.build_fork,
    "knife": kitchen_tools.build_knife,
    "whisk": kitchen_tools.build_whisk,
    "ladle": kitchen_tools.build_ladle,
    "peeler": kitchen_tools.build_peeler,
    "spatula": kitchen_tools.build_spatula,
    "hammer": workshop_tools.build_hammer,
    "scissors": workshop_tools.build_scissors,
    "shovel": workshop_tools.build_shovel,
}
OBJECT_FAMILIES = UPRIGHT_FAMILIES | TOOL_FAMILIES
"""The families of scenes and data sets that draw objects of any kind. Their order fixes class ids."""
ALL_OBJECT_FAMILIES: dict[str, Family] = OBJECT_FAMILIES | {"can": goods.build_can}
"""Includes those that are drawn only by name."""
