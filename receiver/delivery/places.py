"""Following a half-delivered batch's destinations through a change of the config.

An unnamed child of `multi` is named by its position, so removing a dead one renames its neighbours.
"""

import hashlib
import json

from msgspec.structs import replace

from forwarder.engine.pipeline import Pipeline
from forwarder.engine.recorded import without_credentials
from receiver.delivery.cursors import Batch
from receiver.routes import Route


def places_of(route: Route | None) -> dict[str, str]:
    """A digest of each destination's options, by its name."""
    if route is None or not isinstance(route.for_agents, Pipeline):
        return {}
    places = {}
    for destination in route.for_agents.destinations:
        options = json.dumps([destination.type, without_credentials(destination.output)], sort_keys=True)
        places[destination.name] = hashlib.sha256(options.encode()).hexdigest()[:16]
    return places


def follow(batch: Batch, places: dict[str, str]) -> Batch:
    """The batch under today's names. A destination is known by its options or, failing that, its name."""
    now_named = {name: name for name, place in places.items() if batch.places.get(name) == place}
    for name, place in places.items():
        for former in batch.places:
            if batch.places[former] == place and former not in now_named and name not in now_named.values():
                now_named[former] = name
    now_named |= {name: name for name in places if name not in [*now_named, *now_named.values()]}
    narrowing = now_named.get(batch.narrowing or "")
    return replace(
        batch,
        # A name that passes to another destination must not bring a used transaction id with it.
        id=batch.id + "+" if any(former != name for former, name in now_named.items()) else batch.id,
        places=places,
        done=tuple(now_named[name] for name in batch.done if name in now_named),
        narrowing=narrowing,
        parts=batch.parts if narrowing else (),
    )
