"""Gives each call its owner's timers and lists, rings the timers, and shows clients what has changed."""

import logging
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, get_args

from babel import UnknownLocaleError
from babel.dates import format_timedelta

from s2s import Settings, events
from s2s.call.call import Call
from s2s.jobs import clock as clocks
from s2s_pipelines.skills.chime import chime
from s2s_pipelines.skills.store import Board, FileStore, ListName, MemoryStore, Store, StoreError, Timer
from s2s_pipelines.skills.timers import LATE_SECONDS, Timers, announcement

log = logging.getLogger(__name__)

EVENT = "skills"

_CHECK_SECONDS = 2.0  # another process may change the file, and the machine may sleep
_SETTLE_SECONDS = 1.0  # time for a new call's client to send instructions, which turn the skills off
_RECENT_SECONDS = 60.0  # for this long, "it" may mean the timer that rang, or what a skill last did


@dataclass(eq=False)
class Owner:
    """The household, a verified caller, or a single call."""

    store: Store
    members: list["Member"] = field(default_factory=list)
    next_check: clocks.Timer | None = None
    unheard: dict[str, list[Timer]] = field(default_factory=dict)  # rung, by the words that have yet to play


@dataclass(eq=False)
class Member:
    """A call's part in its owner's timers and lists. Times are on the call's clock."""

    call: Call
    owner: Owner
    settled_at: float
    shown: Board = field(default_factory=Board)
    language: str | None = None  # that the user last spoke
    used_at: float = -math.inf
    rang: tuple[float, Timer] | None = None
    has_set_timers: bool = False  # these must ring even if its skills are turned off

    @property
    def lasting(self) -> bool:
        return isinstance(self.owner.store, FileStore)

    @property
    def used_recently(self) -> bool:
        return self.call.clock.now() - self.used_at < _RECENT_SECONDS

    def timers(self, board: Board) -> Timers:
        clock = self.call.clock
        just_rang = self.rang[1] if self.rang and clock.now() - self.rang[0] < _RECENT_SECONDS else None
        return Timers(board, clock.unix_time(), just_rang)

    def read_timers(self) -> Timers:
        """On an empty board if the store cannot be read. A tool that needs it will say so."""
        board = Board()
        with suppress(StoreError):
            board = self.owner.store.read()
        return self.timers(board)


class Keeper:
    """Checks run on one thread of its own, since they touch files and the clock's thread must not block."""

    def __init__(self, clock: clocks.Clock, is_on: Callable[[Settings], bool], rings: bool) -> None:
        self.open_store: Callable[[str | None], Store] = FileStore.of  # a caller's, or the household's
        self._clock = clock
        self._is_on = is_on
        self._rings = rings
        self._members: dict[str, Member] = {}  # by the id of the call
        self._lasting: dict[str | None, Owner] = {}  # by caller; None is the household
        self._lock = threading.Lock()
        self._checks = ThreadPoolExecutor(1, "s2s-skills")

    def admit(self, call: Call, at_home: bool) -> None:
        with self._lock:
            if call.closed:
                return
            if call.caller or at_home:
                caller = call.caller or None
                owner = self._lasting.setdefault(caller, Owner(self.open_store(caller)))
            else:
                owner = Owner(MemoryStore())
            member = self._members[call.id] = Member(call, owner, self._clock.now() + _SETTLE_SECONDS)
            owner.members.append(member)
            if member.lasting:
                self._check_at(owner, member.settled_at)

    def on_event(self, call: Call, event: events.Event) -> None:
        if isinstance(event, events.CallEnded):
            self._leave(call)
        elif not (member := self.member(call.id)):
            return
        elif isinstance(event, events.TurnCommitted):
            member.language = event.language
        elif isinstance(event, events.ReplyEnded) and event.text and event.outcome != "cancelled":
            for words in list(member.owner.unheard):
                if words.startswith(event.text):
                    member.owner.unheard.pop(words, None)

    def member(self, call_id: str | None) -> Member | None:
        return self._members.get(call_id or "")

    def read(self, call: Call) -> Timers:
        member = self._member_in_use(call)
        return member.timers(member.owner.store.read())

    @contextmanager
    def change(self, call: Call) -> Iterator[Board]:
        """If the block raises, nothing changes."""
        member = self._member_in_use(call)
        with member.owner.store.change() as board:
            count = len(board.timers)
            yield board
        if len(board.timers) > count:
            member.has_set_timers, member.rang = True, None
        with suppress(RuntimeError, CancelledError):  # the assistant has closed
            self._checks.submit(self._check, member.owner).result()  # so that the event precedes the answer

    @contextmanager
    def change_timers(self, call: Call) -> Iterator[Timers]:
        with self.change(call) as board:
            yield self._member_in_use(call).timers(board)

    def close(self) -> None:
        self._checks.shutdown(cancel_futures=True)

    def _member_in_use(self, call: Call) -> Member:
        if not (member := self.member(call.id)):
            raise StoreError("The call has ended.")
        member.used_at = self._clock.now()
        return member

    def _leave(self, call: Call) -> None:
        with self._lock:
            if not (member := self._members.pop(call.id, None)):
                return
            owner = member.owner
            owner.members.remove(member)
            if owner.members:
                return
            if owner.next_check:
                owner.next_check.cancel()
            if member.lasting:
                del self._lasting[call.caller or None]
        if owner.unheard:  # the call ended as they rang, so the next one must be told
            with suppress(StoreError), owner.store.change() as board:
                board.timers += {
                    it.id: it for timers in list(owner.unheard.values()) for it in timers
                }.values()

    def _check_at(self, owner: Owner, when: float) -> None:
        if owner.next_check:
            owner.next_check.cancel()
        owner.next_check = self._clock.call_at(when, lambda: self._check_soon(owner))

    def _check_soon(self, owner: Owner) -> None:
        with suppress(RuntimeError):  # the assistant has closed
            self._checks.submit(self._check, owner)

    def _check(self, owner: Owner) -> None:
        started, now = self._clock.now(), self._clock.unix_time()
        waits = [_CHECK_SECONDS] if isinstance(owner.store, FileStore) else []
        try:
            for timer in self._ring_and_show(owner, now).timers:
                left = math.inf if timer.paused_at else timer.left(now)
                waits.append(left if 0 < left < _CHECK_SECONDS else _CHECK_SECONDS)
        except StoreError:  # the store has logged it
            pass
        except Exception:
            log.exception("The timers could not be checked")
        with self._lock:
            if owner.members and waits:
                self._check_at(owner, started + min(waits))

    def _ring_and_show(self, owner: Owner, now: float) -> Board:
        present = [member for member in list(owner.members) if self._takes_part(member)]
        hearers = [each for each in present if each.has_set_timers or each.call.settings.speak]
        board = owner.store.read()
        if self._rings and hearers and Timers(board, now).due():
            with owner.store.change() as board:  # taken under the lock, so that only one process rings it
                due = Timers(board, now).take_due()
            for member in hearers if due else ():
                self._ring(member, due, now)
        for member in present:
            if member.shown != board:
                member.shown = board
                member.call.emit(EVENT, _for_client(board, now))
        return board

    def _takes_part(self, member: Member) -> bool:
        settled = self._clock.now() >= member.settled_at or member.used_recently
        is_on = member.has_set_timers or (settled and self._is_on(member.call.config.for_handlers()))
        return is_on and not member.call.closed

    def _ring(self, member: Member, due: list[Timer], now: float) -> None:
        call = member.call
        if now - due[-1].due <= LATE_SECONDS:
            member.rang = self._clock.now(), due[-1]
            if call.settings.speak:
                call.play(chime())
        language = call.settings.language or member.language or "en"
        words = " ".join(_announcement(timer, now, language) for timer in due)
        member.owner.unheard[words] = due
        call.say(words)


def _announcement(timer: Timer, now: float, language: str) -> str:
    """Home Assistant has no sentence for this, so other languages get only the name or the length."""
    if language != "en" and timer.kind == "timer":
        with suppress(UnknownLocaleError):
            length = format_timedelta(timedelta(seconds=timer.seconds), threshold=2, locale=language)
            return f"{timer.name or length}."
    return announcement(timer, now)


def _for_client(board: Board, now: float) -> dict[str, Any]:
    timers = [
        timer.model_dump(include={"id", "kind", "name", "seconds"})
        | {"seconds_left": max(0, round(timer.left(now), 1)), "paused": timer.paused_at is not None}
        for timer in board.timers
    ]
    return {"timers": timers, "lists": {name: board.lists.get(name, []) for name in get_args(ListName)}}
