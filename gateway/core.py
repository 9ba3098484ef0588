"""The parts of one gateway, each built once, and how a change reaches them."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from yarl import URL

from credentials.connections import Connections
from credentials.identities import Identities
from gateway.calls.accounts import Accounts
from gateway.calls.asking import Asking
from gateway.calls.audit import Audit
from gateway.calls.links import Links
from gateway.calls.metrics import Metrics
from gateway.calls.overflow import READ_MORE, Overflow
from gateway.calls.own import OwnTools
from gateway.calls.path import Calls
from gateway.calls.sending import Sending
from gateway.calls.tracing import Tracing
from gateway.config.model import Config, ServerEntry
from gateway.surface.catalog import Catalog
from gateway.surface.own import own_tool
from gateway.surface.search import Search
from gateway.surface.shelves import Shelves
from plumbing.bus import Bus
from plumbing.codec import Json
from plumbing.outbound import Outbound, is_loopback
from plumbing.stash import clear_stashes
from plumbing.store import Sentinels, Store, StoreDown
from plumbing.tasks import Tasks
from policies.admission import Admission
from policies.approvals import Approvals
from policies.labels import Labels
from policies.pins import Pins
from policies.redaction import Redactor
from policies.rules import Rules
from servers.fleet import Fleet
from servers.server import Server

log = logging.getLogger(__name__)
_AT_START = ("public_url", "redis", "proxy", "search", "logs", "trusted_proxies")


@dataclass(frozen=True)
class Setup:
    """What a gateway needs beside its config."""

    store: str | Sentinels = field(repr=False)
    secret_key: str = field(repr=False)
    host: str
    port: int
    data_dir: Path
    admin_key: str | None = field(default=None, repr=False)
    owner_keys: tuple[str, str] | None = field(default=None, repr=False)  # as admin, as client

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return str(URL.build(scheme="http", host=host, port=self.port))


class Gateway:
    def __init__(self, config: Config, setup: Setup, store: Store, bus: Bus) -> None:
        self.config, self.store, self.bus = config, store, bus
        self.public_url = url = config.public_url or setup.url
        self.is_local = is_loopback(setup.host) and is_loopback(URL(url).host or "")
        self.is_draining = False
        self.edit_mistakes: list[str] = []  # while the file differs from the config in use
        self.on_change: list[Callable[[str], None]] = []  # told whose view may differ; "" for all
        self.tasks = Tasks()
        self._tracing = Tracing()
        self.outbound = outbound = Outbound(config)

        self.identities = Identities(store, bus, outbound, url)
        self.connections = Connections(store, bus, outbound, url)
        self.approvals = Approvals(store, outbound, url)
        self.admission = Admission(store, self.approvals, config.caps.stored_results)
        self.labels = Labels(store)
        self.pins = Pins(store, bus)
        self.fleet = Fleet(outbound, store, setup.data_dir, config.caps, self._listing_changed)

        shelves = Shelves(self.fleet, self.connections, self.pins, store)
        self.catalog = Catalog(shelves, self.fleet, own_tool(READ_MORE))
        self.search = Search(config.search)
        self.links = Links(self.catalog, store)
        self.accounts = Accounts(self.connections, self.identities, store)
        self.overflow = Overflow(store, config.caps.stored_results, config.caps.stored_result_age)
        self.audit = Audit(store)
        self.metrics = Metrics(self.fleet)
        self.calls = Calls(
            store,
            self.identities,
            self.catalog,
            self.links,
            self.labels,
            self.accounts,
            self.admission,
            Sending(self.fleet, self.accounts, self.admission),
            OwnTools(self.catalog, self.accounts, self.overflow, self.search),
            Asking(self.accounts, self.approvals, self.audit),
            self.audit,
            self.metrics,
            self._tracing,
        )

        self._added: Mapping[str, ServerEntry] = {}
        bus.subscribe("connection", self._connection_changed)
        bus.subscribe("user-ended", self._user_ended)
        bus.subscribe("pins", self._pins_accepted)
        self.apply(config)

    def apply(self, config: Config) -> None:
        """Take a new config, all in one tick, so that no call sees half of it."""
        rules, redactor = Rules(config), Redactor(config)
        for name in _AT_START:
            if getattr(config, name) != getattr(self.config, name):
                log.warning("The change to `%s` takes effect at the next start", name)
        self.config, self.rules, self._redactor = config, rules, redactor
        self.outbound.config = config
        self.identities.configure(config)
        self.approvals.configure(config)
        self.admission.configure(config)
        self.audit.configure(config.audit, redactor)
        self.calls.configure(rules, redactor, config.caps)
        self.fleet.caps = config.caps
        self.apply_added(self._added)

    def apply_added(self, added: Mapping[str, ServerEntry]) -> None:
        """Take the servers that the admin API manages. The file's own come first, and win."""
        self._added, in_file = added, {name.casefold() for name in self.config.servers}
        self.servers = self.config.servers | {
            name: added[name] for name in sorted(added) if name.casefold() not in in_file
        }
        accounts = {name: entry.account(name) for name, entry in self.servers.items() if entry.auth}
        self.connections.configure(self.config, accounts)
        self.fleet.configure(self.servers)
        self.catalog.configure(self.servers, self.config.toolsets, self.rules)
        self.calls.sending.configure(self._redactor)
        self.tasks.start(self._settle_in())
        self.changed()

    def changed(self, user: str = "") -> None:
        for tell in self.on_change:
            tell(user)

    async def end_holdings(self, user: str) -> None:
        """Of a user who has ended. None of it may pass to the next user of that id."""
        await asyncio.gather(
            self.approvals.end_user(user),
            self.connections.end_user(user),
            clear_stashes(self.store, user),
        )

    async def close(self) -> None:
        await self.fleet.close()
        await self.tasks.close()
        for part in (self.admission, self.approvals, self.connections, self.identities):
            await part.close()
        await asyncio.to_thread(self._tracing.close)

    async def _settle_in(self) -> None:
        """Servers with a service identity are discovered here, since the fleet holds no tokens."""
        services = [n for n, entry in self.servers.items() if entry.auth and not entry.is_personal]
        with suppress(StoreDown):
            await self.pins.keep({name: each.binding for name, each in self.fleet.servers.items()})
            await self.catalog.shelves.find(services, "")

    def _listing_changed(self, server: Server, user: str) -> None:
        async def review() -> None:
            shelves = self.catalog.shelves
            with suppress(StoreDown):
                await shelves.reviewed(shelves.known(server.name, user))
            self.changed(user)

        self.tasks.start(review())

    def _connection_changed(self, news: Json | None) -> None:
        async def forget(user: str, server: str) -> None:
            await self.fleet.forget(user, server)
            self.changed(user)

        if news:
            self.tasks.start(forget(news["user"], news["server"]))

    def _user_ended(self, news: Json | None) -> None:
        self.changed(news["user"] if news else "")
        if news:
            self.tasks.start(self.fleet.forget(news["user"], erase=news["deleted"]))
            self.tasks.start(self.end_holdings(news["user"]))

    def _pins_accepted(self, news: Json | None) -> None:
        self.catalog.shelves.review_again(news["server"] if news else None)
        self.changed()
