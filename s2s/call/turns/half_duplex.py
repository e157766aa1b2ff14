"""In half duplex, no turn may start during a reply or during its echo."""

from s2s.call.turns.state import State

_RING = 0.3  # seconds for which a room still sounds after the speaker stops
_LONGEST_ECHO = 1.0  # seconds by which a reply may come back late, as from a Bluetooth speaker
_SHORTEST_ECHO = 0.1  # a voice heard sooner may be from before the reply, and measures nothing
_ECHO_MARGIN = 0.2


def wait_out_echo(state: State, voiced: bool, now: float) -> None:
    """The end of a reply comes back as late as its start did. Waiting longer would lose quick answers."""
    if state.sounding_since is not None:
        delay, ring = now - state.sounding_since, _ring(state)
        if delay > _LONGEST_ECHO or not (state.replying or now < state.floor):
            state.sounding_since, state.echo_delay = None, 0.0
        elif voiced:
            state.sounding_since = None
            if delay > _SHORTEST_ECHO:
                state.echo_delay = delay
                state.floor += _ring(state) - ring  # a short reply is over before its echo begins
    if state.replying:
        state.floor = now + _ring(state)


def _ring(state: State) -> float:
    return max(_RING, state.echo_delay + _ECHO_MARGIN)
