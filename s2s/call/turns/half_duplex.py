"""In half duplex, no turn may start during a reply or during its echo."""

from s2s.call.turns.state import State

_REVERB_SECONDS = 0.3  # a room still sounds for this long after the speaker stops
_MAX_ECHO_DELAY = 1.0  # seconds by which a reply may come back late, as from a Bluetooth speaker
_MIN_ECHO_DELAY = 0.1  # a voice heard sooner may have begun before the reply, so it is not its echo
_ECHO_MARGIN = 0.2


def wait_out_echo(state: State, voiced: bool, now: float) -> None:
    """Measure how late a reply's start comes back, and ignore the microphone for that long after its end.

    A longer, fixed wait would lose quick answers.
    """
    if state.sounding_since is not None:
        delay, old_tail = now - state.sounding_since, _echo_tail(state)
        if delay > _MAX_ECHO_DELAY or not (state.replying or now < state.earliest_start):
            state.sounding_since, state.echo_delay = None, 0.0
        elif voiced:
            state.sounding_since = None
            if delay > _MIN_ECHO_DELAY:
                state.echo_delay = delay
                # A short reply is over before its echo begins.
                state.earliest_start += _echo_tail(state) - old_tail
    if state.replying:
        state.earliest_start = now + _echo_tail(state)


def _echo_tail(state: State) -> float:
    return max(_REVERB_SECONDS, state.echo_delay + _ECHO_MARGIN)
