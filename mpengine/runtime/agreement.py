"""Making sure that every rank computes with rank 0's weights, whatever its own host holds."""

import logging

from mpengine.checkpoint.weights import Checkpoint
from mpengine.options import EngineOptions
from mpengine.runtime.groups import Groups

_log = logging.getLogger(__name__)


def ranks_without_model(groups: Groups, checkpoint: Checkpoint, options: EngineOptions) -> set[int]:
    """Those whose host has no copy of the very same weights. They must get theirs from rank 0."""
    places = groups.places
    first_of_place = {place: places.index(place) for place in places}
    if len(first_of_place) == 1:
        return set()
    checkers = groups.of(sorted(first_of_place.values()))
    ours, *theirs = checkers.call("find_copy", checkpoint.pin(options))
    lacking: set[int] = set()
    for rank, copy in zip(checkers.ranks[1:], theirs, strict=True):
        if copy == ours:
            continue
        difference = copy.problem or "it holds other weights under that name"
        _log.warning("rank %d's host gets the model from rank 0, since %s", rank, difference)
        lacking.update(other for other, place in enumerate(places) if place == places[rank])
    return lacking
