"""Tell the user which of their objects a task cannot use as targets."""

import logging
import multiprocessing
from collections.abc import Sequence
from functools import cache

from tidygym.assets.catalog import Catalog
from tidygym.assets.roles import CLUTTER, Role, format_object

_MAX_SURVEYED_COUNT = 60  # models in a split; a larger one is loaded on demand, without a report of its roles
_MIN_REPRESENTATIVE_COUNT = 3  # models per required role, below which a result describes single objects
_logger = logging.getLogger(__name__)


def report_roles(catalog: Catalog, roles: Sequence[Role]) -> None:
    """Log the user's objects that fit none of `roles` but clutter, and the roles that few objects fit."""
    library = catalog.object_library
    if not (library and roles) or len(library.get_split_files(catalog.split)) > _MAX_SURVEYED_COUNT:
        return
    shapes = catalog.load_objects(library.get_split_files(catalog.split) or library.files)
    unassigned = [s for s in shapes if not any(r.accepts_shape(s) for r in roles if r.name != CLUTTER)]
    clutter = [shape for shape in unassigned if any(role.accepts_shape(shape) for role in roles)]
    unused = [shape for shape in unassigned if shape not in clutter]
    requirements = "; ".join(f"{r.name}: {r.format_requirement()}" for r in roles if r.name != CLUTTER)
    for group, outcome in ((clutter, "serve as clutter"), (unused, "are not used")):
        if group:
            _warn_once(
                f"these objects of {library.root} fit no role and {outcome}: "
                f"{', '.join(map(format_object, group))}. The roles are {requirements}"
            )
    for role in roles:
        names = [shape.name for shape in shapes if role.accepts_shape(shape)]
        if role.is_required and 0 < len(names) < _MIN_REPRESENTATIVE_COUNT <= len(library.files):
            _warn_once(
                f"in the {catalog.split} split of {library.root}, the role {role.name!r} is filled only by "
                f"{' and '.join(names)}; a subdirectory named {catalog.split} assigns more objects to that split"
            )


@cache
def _warn_once(message: str) -> None:
    """Log `message` once per command: worker processes make the same environments as their parent."""
    if multiprocessing.parent_process() is None:
        _logger.warning(message)
