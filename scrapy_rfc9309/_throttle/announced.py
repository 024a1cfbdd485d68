"""The limit that one announced quota sets, in this crawl and in its fleet."""

from __future__ import annotations

from math import inf

from .._base.clock import Clock
from .._base.waiting import Changes, Reason, Wait
from .._stores.base import Command, Verb, hold
from .._stores.client import StoreClient
from .._stores.memory import is_count
from .limit import Limit, Permit
from .quota import Balance, Trust
from .quota_headers import Quota
from .routes import Routes, route_of

QUOTA_USED = "says that its quota is used"
_IN_FLIGHT = "has a request in flight for all that is left of its quota"
_ASK_STORE_AFTER = 0.05
_PLENTY = 32  # requests that remain
# Seconds after which a request no longer counts, in case it hangs or its worker was killed.
_RESERVED_FOR, _IN_FLIGHT_FOR = 1.0, 20.0
_TRUST_MEMORY = {Trust.CONFIRMED: 35 * 86400.0, Trust.DOUBTED: 86400.0}
_TRUSTS = {trust.value: trust for trust in _TRUST_MEMORY}


class AnnouncedQuota(Limit):
    """One announced quota. Requests in flight count against what remains of it."""

    def __init__(
        self, max_pause: float, clock: Clock, store: StoreClient, name: str, routes: Routes | None
    ) -> None:
        #: A named quota applies only to some routes, so it is given `routes`.
        self.name, self.routes = name, routes
        self._max_pause, self._now, self._store = max_pause, clock.now, store
        self.balance = Balance()
        #: The `Wait.key` of its waits. It is empty if the quota applies to the whole scope.
        self.key = ""
        #: Refusals of requests that left one after the other, with none served between them.
        self.refusals = 0
        self._holders: dict[Permit, float] = {}  # and when each stops counting
        self._claimed: dict[Permit, float] = {}
        self._check: Permit | None = None
        self._refused_at = self._ask_store_at = -inf
        self._changes = Changes()

    def wait(self, permit: Permit, now: float) -> Wait | None:
        balance = self.balance
        if balance.is_used(now) and not self.needs_check(permit):
            too_long = balance.length > self._max_pause
            event = self._changes.next()
            return Wait(Reason.PAUSE, QUOTA_USED, balance.resets_at, event, self.key, too_long)
        if self._ask_store_at > now:
            return Wait(Reason.BUSY, _IN_FLIGHT, self._ask_store_at)
        if len(self._holders) < balance.allowance():
            return None
        # At the last check, a request gives way only to those that have left.
        expiries = [
            at
            for other, at in self._holders.items()
            if other is not permit and at > now and not (permit.leaving and other.sent_at == inf)
        ]
        if len(expiries) < balance.allowance():
            return None
        return Wait(Reason.BUSY, _IN_FLIGHT, min(expiries), self._changes.next())

    def queues(self, permit: Permit, now: float) -> bool:
        """A check must not queue behind the requests that wait for the reset."""
        return not (self.balance.is_used(now) and self.needs_check(permit))

    def needs_check(self, permit: Permit) -> bool:
        """Whether the request is sent although nothing remains, to see if the site refuses it."""
        confirmed = self.balance.trust is Trust.CONFIRMED
        if self.routes:
            route = route_of(permit.request.site_url)
            if self.routes.is_guess(route):
                return True
            confirmed = confirmed and self.routes.is_sure(route)
        return not confirmed and self.balance.is_costly(self._max_pause)

    def reserve(self, permit: Permit, now: float) -> None:
        self._holders[permit] = now + _RESERVED_FOR

    async def claim(self, permit: Permit) -> bool:
        if self._now() - self._claimed.get(permit, -inf) < _RESERVED_FOR / 2:
            return True
        self._claimed[permit] = self._now()
        reads = (Command(Verb.READ, f"{kind}:{self.name}") for kind in ("quota", "trust"))
        held, stated, trust = await self._store.ask([self._hold(permit, _RESERVED_FOR), *reads])
        balance, now = self.balance, self._now()
        if trust:
            name, _, units = trust[0].partition(b" ")
            balance.trust = _TRUSTS.get(name, balance.trust)
            if is_count(units):
                balance.units_elsewhere(int(units))
        shared = int(stated[0]) if stated and is_count(stated[0]) else None
        if stated and shared == 0:
            balance.used_elsewhere(now, stated[1])
        if held and int(held[0]) >= (shared or balance.allowance()):
            self._ask_store_at = now + _ASK_STORE_AFTER
            return False
        return True

    def sent(self, permit: Permit, now: float) -> None:
        self._holders[permit] = now + _IN_FLIGHT_FOR
        self._claimed[permit] = now
        self._store.write([self._hold(permit, _IN_FLIGHT_FOR)])
        if self.balance.is_used(now) and permit.sent_at >= now:
            self._check = permit

    def release(self, permit: Permit, now: float) -> None:
        if self._holders.pop(permit, None):
            if self._claimed.pop(permit, None):
                self._store.write([self._hold(permit, 0)])
            self._ask_store_at = -inf if permit.sent_at < inf else self._ask_store_at
            self._changes.announce()
        if self._check is permit:
            self._check = None

    def has_plenty(self) -> bool:
        return self.balance.allowance() - len(self._holders) > _PLENTY

    def is_checked_by(self, permit: Permit) -> bool:
        """Whether the request was sent as the check, and after the quota's last refusal."""
        # We hear of a middleware's own fetch only at its end, so it may have left before that.
        return self._check is permit and permit.sent_at > self._refused_at

    def stated(self, permit: Permit, now: float, quota: Quota, refused: bool, served: bool) -> None:
        """Take in a response, and tell the other workers. This comes before its `release`."""
        balance, check = self.balance, served and self.is_checked_by(permit)
        trust, units = balance.trust, balance.units
        balance.update(now, permit.sent_at, quota, refused, check)
        if refused and permit.sent_at > self._refused_at:
            self.refusals, self._refused_at = self.refusals + 1, now
        elif served:
            self.refusals = 0
        commands = []
        if balance.trust in _TRUST_MEMORY and (balance.trust, balance.units) != (trust, units):
            # A later run sends no check for a confirmed quota, so it needs the stored unit.
            value = b"%s %d" % (balance.trust.value, balance.units)
            seconds = max(_TRUST_MEMORY[balance.trust], balance.length)
            commands.append(Command(Verb.WRITE, f"trust:{self.name}", value, seconds))
        if (seconds := balance.resets_at - now) > 0 or check:
            # A 0 keeps its own expiry, because it may have come late from the last window.
            replaces = check or units != balance.units or not balance.remaining
            verb, count = Verb.WRITE if replaces else Verb.LOWER, b"%d" % (balance.remaining or 0)
            commands.append(Command(verb, f"quota:{self.name}", count, max(seconds, 0)))
        self._store.write(commands)
        self._changes.announce()

    def not_stated(self, permit: Permit) -> None:
        """A page was served that does not mention the quota."""
        check = self.is_checked_by(permit)
        if self.routes and check:  # that route is not one of the quota's
            return
        self.balance.not_stated(permit.sent_at, check)
        if check:
            self._store.write([Command(Verb.RELEASE, f"quota:{self.name}", b"0")])

    def _hold(self, permit: Permit, seconds: float) -> Command:
        holder = f"{self._store.worker}.{permit.serial}"
        return hold(f"in flight:{self.name}", holder, int(seconds > 0), seconds)
