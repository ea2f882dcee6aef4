"""A replay that tells how it stands as it goes, so that a page need not wait for its end."""

import time
from collections.abc import Iterable, Iterator

from msgspec import Struct

from callwall.analysis.replay.differences import Simulation
from callwall.analysis.replay.simulation import Simulator
from callwall.store.log.events import Event

FIRST_SECONDS, LATER_SECONDS = 0.03, 0.25


class Step(Struct, frozen=True):
    simulation: Simulation  # of all the events so far
    finished: bool
    since: int | None  # the time of the first decision
    from_nothing: bool  # whether a policy has totals, sequences or caps, which know nothing from before that
    borrowed: bool = False  # whether these are other policies' calls, since the baseline has none


def replay_in_steps(simulator: Simulator, events: Iterable[Event]) -> Iterator[Step]:
    """Only the last step is finished, and only that one can be without a call."""
    remaining, finished, since, seconds = iter(events), False, None, FIRST_SECONDS

    def until(deadline: float) -> Iterator[Event]:
        nonlocal finished, since
        for event in remaining:
            since = since or (event.at if event.kind == "decision" else None)
            yield event
            if time.monotonic() > deadline:
                return
        finished = True

    while not finished:
        simulation = simulator.replay(until(time.monotonic() + seconds))
        if finished or simulation.calls:
            yield Step(simulation, finished, since, simulator.keeps_history)
            seconds = LATER_SECONDS
