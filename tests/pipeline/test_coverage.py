"""A log that stops while a spool goes on receiving is blind, and is not "no mail"."""

import os
import time

import pytest

from benchmarks.traffic_site import DAY, DOMAIN, HOUR, MINUTE, MONDAY, Post, log_of
from tests.support import invoke, logged_alerts, status_of, write_config


class Host:
    """Three weeks of a message every 20 minutes, up to some hours ago. Its spool has kept the last two days."""

    def __init__(self, folder, quiet_hours):
        self.folder = folder
        self.now = time.time()
        self.stopped = self.now - quiet_hours * HOUR
        for part in ("cur", "new", "tmp"):
            (folder / "Maildir" / part).mkdir(parents=True)
        times = [self.stopped - ago for ago in range(21 * DAY, -1, -20 * MINUTE)]
        self.log(times)
        self.store(time for time in times if time > self.stopped - 2 * DAY)
        self.config = write_config(
            folder,
            {"name": "log", "type": "postfix", "path": "mail.log"},
            {"name": "spool", "type": "maildir", "path": "Maildir"},
        )

    def log(self, times):
        with (self.folder / "mail.log").open("ab") as file:
            file.write(log_of([Post(time - MONDAY, "friend@far.test", [f"ann{DOMAIN}"]) for time in times]))

    def store(self, times):
        for each in times:
            path = self.folder / "Maildir" / "new" / f"{each:.3f}.test"
            path.write_text(f"Subject: at {each}\n\nwords\n")
            os.utime(path, (each, each))

    def run(self, code=0):
        invoke("run", "--once", "--config", self.config, code=code)
        alerts = [alert for alert in logged_alerts(self.config) if alert["source"] == "log"]
        return [(alert["kind"], alert["event"]) for alert in alerts if alert["kind"] in ("silence", "blind")]


@pytest.mark.parametrize("apart", [20 * MINUTE, 0.01], ids=["steady mail", "one burst"])
def test_the_log_is_blind_until_it_goes_on_and_the_gap_is_never_silence(tmp_path, apart):
    host = Host(tmp_path, quiet_hours=30)
    host.store(host.now - 10 - number * apart for number in range(20))
    for _ in range(2):
        assert host.run(code=1) == [("blind", "opened")]
    assert "though spool has received 20 messages" in status_of(host.config)["sources"]["log"]["problem"]
    host.log([time.time()])
    assert host.run() == [("blind", "opened"), ("blind", "closed")]


def test_it_is_said_before_the_gap_is_long_enough_for_silence(tmp_path):
    host = Host(tmp_path, quiet_hours=0.5)
    host.store(host.now - 10 - number * 3 * MINUTE for number in range(6))
    assert host.run(code=1) == [("blind", "opened")]


def test_a_real_outage_is_silence_though_someone_uploads_a_message_or_two(tmp_path):
    host = Host(tmp_path, quiet_hours=30)
    host.store([host.now - HOUR, host.now - 2 * HOUR])
    assert set(host.run()) - {("silence", "updated")} == {("silence", "opened")}


def test_a_silence_gives_way_when_mail_turns_out_to_be_arriving(tmp_path):
    host = Host(tmp_path, quiet_hours=30)
    host.run()
    host.store(time.time() - number / 100 for number in range(6))
    assert host.run(code=1)[-2:] == [("silence", "closed"), ("blind", "opened")]


def test_a_spool_that_always_gets_unlogged_mail_proves_nothing(tmp_path):
    host = Host(tmp_path, quiet_hours=9)
    host.log([host.now - 2 * HOUR])
    host.store(host.now - 10 - ago for ago in range(0, 9 * HOUR, 5 * MINUTE))
    assert ("blind", "opened") not in host.run()
