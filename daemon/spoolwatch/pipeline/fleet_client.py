"""What commands do in a fleet: see all its incidents, and send answers and labels to every worker."""

import secrets
import time

from spoolwatch.config.fleet import FleetSettings
from spoolwatch.events import Answer
from spoolwatch.packing import pack, unpack
from spoolwatch.sources.fleet.broker import Broker
from spoolwatch.sources.fleet.parcels import ANSWERS, INCIDENTS, Parcel, SharedIncident
from spoolwatch.store import alerts
from spoolwatch.store.database import Database


class FleetClient:
    def __init__(self, fleet: FleetSettings) -> None:
        self._broker, self._sender, self._serial = Broker(fleet), f"{fleet.host} {secrets.token_hex(8)}", 0
        self._incidents_read = self._answers_read = 0

    def send(self, subject: str, body: bytes) -> None:
        self._serial += 1
        self._broker.publish("log", subject, pack(Parcel(self._sender, self._serial, time.time(), body)))

    def answer(self, answer: Answer) -> None:
        self.send(ANSWERS, pack(answer))

    def copy_news_to(self, database: Database) -> None:
        """Brings a scratch database up to date with the fleet's incidents, alerts and answers."""
        lines = []
        for sequence, data in self._broker.all_after("latest", f"{INCIDENTS}.*", self._incidents_read):
            shared, self._incidents_read = unpack(data, SharedIncident), sequence
            known = set(alerts.lines_of(database, [shared.incident]))
            alerts.put_incidents(database, [shared.incident], time.time())
            lines += [line for line in shared.lines if line not in known]
        alerts.add_alerts(database, sorted(map(alerts.alert_in, lines), key=lambda alert: alert.time))
        for sequence, data in self._broker.all_after("log", ANSWERS, self._answers_read):
            alerts.add_answer(database, unpack(unpack(data, Parcel).body, Answer))
            self._answers_read = sequence

    def close(self) -> None:
        self._broker.close()
