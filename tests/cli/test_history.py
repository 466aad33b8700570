"""`account`, `trace` and `digest`, held to what the simulator of a mail host has really done."""

import gzip
import json
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import pytest

from benchmarks import log_forms
from benchmarks.mail_host import DAY, HISTORY, HOUR, MONDAY, Mail, MailHost, Period, is_ours, said, stranger
from benchmarks.traffic_site import Site, log_of
from tests.chance import seed
from tests.support import invoke, json_lines, spoolwatch, write_config

BLOCKED = "550 5.7.1 Your network is on our block list (B4711)"
THIEF = "203.0.113.66"
LOG = {"name": "log", "type": "postfix", "path": "mail.log"}


class Office(NamedTuple):
    config: Path
    log: Path
    day: Period
    victim: str


def at(seconds):
    return datetime.fromtimestamp(MONDAY + seconds, UTC).isoformat()


LAST_DAY = ("--since", at(HISTORY), "--until", at(HISTORY + DAY))


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "filtered"])
def office(request, tmp_path_factory):
    """Three ordinary weeks, and a day on which a stolen login's mail bounces."""
    host = MailHost(8, seed(), content_filter=request.param)
    day = Period(host, HISTORY, HISTORY + DAY)
    # None is then still on its way through the filter at midnight.
    day.mail = [mail for mail in day.mail if HISTORY + 60 < mail.time < day.end - 60]
    victim = host.people[3].address
    block = said("5.7.1", BLOCKED)
    day.mail += [
        Mail(HISTORY + 10 * HOUR + number, victim, [stranger(day.dice)], THIEF, victim, failure=block, failing_for=9e9)
        for number in range(300)
    ]
    folder = tmp_path_factory.mktemp("office")
    config = write_config(folder, LOG)
    (folder / "mail.log").write_text(host.log(day))
    invoke("run", "--once", "--config", config)
    return Office(config, folder / "mail.log", day, victim)


def answer(*args):
    (found,) = json_lines(invoke(*args, "--json").stdout)
    return found


def sent_by(day):
    taken = (mail for mail in day.mail if not mail.refusal and not mail.inbound)
    return Counter(mail.login or "local" for mail in taken for _ in mail.recipients)


def test_the_digest_counts_each_recipient_once(office):
    found = answer("digest", "--config", office.config, *LAST_DAY, "--top", 100)
    inbound = [mail for mail in office.day.mail if mail.inbound and not mail.refusal]
    sent = sent_by(office.day)
    assert found["sent"] == sent.total() == sum(hour["sent"] for hour in found["hours"])
    assert found["refused"] == sum(len(mail.recipients) for mail in office.day.mail if mail.refusal)
    bouncing = sum(len(mail.recipients) for mail in inbound if mail.failure)
    assert found["received"] + bouncing >= sum(len(mail.recipients) for mail in inbound) >= found["received"] > 20
    assert {each["key"]: each["sent"] for each in found["top_senders"] if is_ours(each["key"])} == {
        login: count for login, count in sent.items() if login != "local"
    }
    assert found["top_senders"][0]["key"] == office.victim
    assert found["logins"] == sum(login.right for login in office.day.logins if login.time < office.day.end)


def test_the_digest_says_first_what_changed_and_fits_one_screen(office):
    lines = invoke("digest", "--config", office.config, *LAST_DAY).stdout.splitlines()
    changes = "\n".join(lines[1 : lines.index("")])
    assert f'Bounced with "{BLOCKED}": 300, usually none' in changes
    assert f"Sent by {office.victim}: " in changes
    assert len(lines) <= 50


def test_an_ordinary_day_has_hardly_a_change(office):
    days = [("--since", at(day * DAY), "--until", at((day + 1) * DAY)) for day in range(14, 21)]
    digests = [answer("digest", "--config", office.config, *span) for span in days]
    assert all(each["usual"]["sent"] for each in digests)
    assert sum(len(each["changes"]) for each in digests) <= 2 * len(days)


def test_log_files_give_the_same_in_any_order_and_compressed(office, tmp_path):
    lines = office.log.read_bytes().splitlines(keepends=True)
    (tmp_path / "mail.log").write_bytes(b"".join(lines[-3000:]))
    (tmp_path / "mail.log.1.gz").write_bytes(gzip.compress(b"".join(lines[:-3000]), 1))
    from_files = answer("digest", *LAST_DAY, "--log", *sorted(tmp_path.iterdir()))
    from_state = answer("digest", *LAST_DAY, "--config", office.config)
    assert from_files.pop("incidents"), "a finished log is scored, where a service's first reading is not"
    assert from_files | {"incidents": []} == from_state | {"incidents": []}


def test_an_account_shows_its_new_network_and_its_bounces(office):
    found = answer("account", office.victim.upper(), "--config", office.config, *LAST_DAY)
    assert found["sent"] == sent_by(office.day)[office.victim]
    assert {"network": "203.0.113.0/24", "sent": 300, "clients": [THIEF]}.items() <= next(
        each for each in found["networks"] if THIEF in each["clients"]
    ).items()
    assert found["bounced"] >= 300
    assert found["usual"]["sent"]["high"] < 100
    text = invoke("account", office.victim.partition("@")[0], "--config", office.config).stdout
    assert "203.0.113.0/24" in text
    assert "B4711" in text


def test_an_unknown_name_says_so_and_suggests_near_ones(office):
    for command in ("account", "trace"):
        error = invoke(command, office.victim.replace("staff", "staf"), "--config", office.config, code=1).stderr
        assert f"Did you mean {office.victim}" in error


def test_every_recipient_of_an_address_is_traced_once(office):
    found = json_lines(invoke("trace", THIEF, "--config", office.config, "--json").stdout)
    stolen = [mail for mail in office.day.mail if mail.client == THIEF]
    assert [(each["recipient"], each["outcome"]) for each in found] == [
        (each.recipients[0], "bounced") for each in stolen
    ]
    assert all("B4711" in each["reply"] for each in found)
    for text in (found[7]["queue_id"], found[7]["queue_id"].lower(), f"<{found[7]['message_id']}>"):
        assert answer("trace", text, "--config", office.config) == found[7]
    latest = invoke("trace", THIEF, "--config", office.config, "--limit", 2, "--json")
    assert json_lines(latest.stdout) == found[-2:]
    assert "latest 2" in latest.stderr


@pytest.mark.parametrize("command", [["account", "staff03"], ["trace", THIEF], ["digest"]])
def test_they_start_without_numpy(office, command):
    call = [sys.executable, "-X", "importtime", "-m", "spoolwatch", *command, "--config", office.config]
    assert "numpy" not in subprocess.run(call, capture_output=True, text=True, check=True).stderr


def test_exim_gives_the_figures_that_postfix_does(tmp_path):
    postfix = log_of(Site(people=12, weeks=1).posts)
    (tmp_path / "mail.log").write_bytes(postfix)
    (tmp_path / "mainlog").write_bytes(log_forms.from_exim(postfix))
    ours, theirs = (answer("digest", "--log", tmp_path / name) for name in ("mail.log", "mainlog"))
    for name in ("sent", "received", "bounced", "deferred", "top_senders"):
        assert ours[name] == theirs[name]
    assert ours["sent"] > 100


STORY = """\
09:00:00 smtpd[1]: A1: client=pc[192.0.2.4], sasl_method=PLAIN, sasl_username=ann
09:00:00 cleanup[2]: A1: message-id=<One@here.test>
09:00:00 qmgr[3]: A1: from=<ann@here.test>, size=9, nrcpt=3 (queue active)
09:00:01 smtpd[4]: B2: client=localhost[127.0.0.1]
09:00:01 cleanup[2]: B2: message-id=<One@here.test>
09:00:01 qmgr[3]: B2: from=<ann@here.test>, size=9, nrcpt=3 (queue active)
09:00:02 smtp[5]: B2: to=<late@far.test>, relay=mx.far.test[192.0.2.9]:25, delay=1, status=deferred (451 later)
09:00:02 smtp[5]: B2: to=<never@far.test>, relay=mx.far.test[192.0.2.9]:25, delay=1, status=deferred (452 full)
09:00:02 lmtp[5]: B2: to=<cy@here.test>, orig_to=<team@here.test>, relay=mx[private/lmtp], delay=1, status=sent (Saved)
09:00:02 smtp[6]: A1: to=<late@far.test>, relay=127.0.0.1[127.0.0.1]:10024, delay=2, status=sent (250 queued as B2)
09:00:02 smtp[6]: A1: to=<never@far.test>, relay=127.0.0.1[127.0.0.1]:10024, delay=2, status=sent (250 queued as B2)
09:00:02 smtp[6]: A1: to=<team@here.test>, relay=127.0.0.1[127.0.0.1]:10024, delay=2, status=sent (250 queued as B2)
09:00:02 qmgr[3]: A1: removed
09:30:00 smtp[5]: B2: to=<late@far.test>, relay=mx.far.test[192.0.2.9]:25, delay=1800, status=sent (250 at last)
09:30:00 smtp[5]: B2: to=<never@far.test>, relay=mx.far.test[192.0.2.9]:25, delay=1800, status=deferred (452 still)
09:30:00 qmgr[3]: B2: from=<ann@here.test>, status=expired, returned to sender
09:30:00 qmgr[3]: B2: removed
09:40:00 smtpd[1]: A1: client=mx[198.51.100.7]
09:40:00 cleanup[2]: A1: message-id=<two@far.test>
09:40:00 cleanup[2]: A1: hold: header Subject: a secret from mx[198.51.100.7]; from=<x@far.test> to=<ann@here.test> proto=ESMTP
09:45:00 postsuper[7]: A1: removed
09:50:00 smtpd[1]: C3: client=mx[198.51.100.7]
09:50:00 cleanup[2]: C3: message-id=<three@far.test>
09:50:00 cleanup[2]: C3: milter-reject: END-OF-MESSAGE from mx[198.51.100.7]: 5.7.1 \x1b[2JSpam; from=<y@far.test> to=<ann@here.test> proto=ESMTP
09:55:00 smtpd[1]: D4: client=mx[198.51.100.7]
09:55:00 cleanup[2]: D4: milter-discard: END-OF-MESSAGE from mx[198.51.100.7]: milter triggers DISCARD action; from=<z@far.test> to=<ann@here.test> proto=ESMTP
"""  # noqa: E501


@pytest.fixture
def story(tmp_path):
    lines = (line.split(" ", 1) for line in STORY.splitlines())
    path = tmp_path / "mail.log"
    path.write_text("".join(f"2026-03-02T{time}+00:00 mx postfix/{text}\n" for time, text in lines))
    return path


def log_with(folder, *messages):
    """Each is a login or None, a sender, and what is logged of each recipient."""
    lines = []
    for number, (login, sender, *deliveries) in enumerate(messages):
        sasl = f", sasl_method=PLAIN, sasl_username={login}" if login else ""
        texts = [
            f"smtpd[1]: Q{number}: client=pc[192.0.2.4]{sasl}",
            f"cleanup[2]: Q{number}: message-id=<{number}@far.test>",
            f"qmgr[3]: Q{number}: from=<{sender}>, size=9, nrcpt={len(deliveries)} (queue active)",
            *(f"smtp[4]: Q{number}: {delivery}" for delivery in deliveries),
            f"qmgr[3]: Q{number}: removed",
        ]
        lines += (f"2026-03-02T09:{number:02}:00+00:00 mx postfix/{text}\n" for text in texts)
    (folder / "mail.log").write_text("".join(lines))
    return folder / "mail.log"


def to_mailbox(address, status="sent (Saved)"):
    return f"to=<{address}>, relay=mx[private/lmtp], delay=1, status={status}"


def test_spam_that_a_filter_drops_is_discarded_and_only_an_accounts_is_sent(tmp_path):
    dropped = (
        "to=<cy@here.test>, relay=127.0.0.1[127.0.0.1]:10024, delay=1, status=sent (250 2.7.0 Ok, discarded, id=7)"
    )
    log = log_with(tmp_path, (None, "x@far.test", dropped), ("ann", "ann@here.test", dropped))
    found = answer("digest", "--log", log)
    assert [found[name] for name in ("sent", "received", "delivered", "discarded")] == [1, 0, 0, 2]
    assert answer("trace", "Q0", "--log", log)["outcome"] == "refused"


def test_a_login_is_one_account_only_with_the_mailbox_that_it_sends_as(tmp_path):
    inbound = (None, "x@far.test", to_mailbox("ann@here.test"), to_mailbox("ann@other.test"))
    log = log_with(tmp_path, ("ann", "ann@here.test", to_mailbox("cy@here.test")), inbound)
    accounts = [answer("account", name, "--log", log) for name in ("ann", "ann@here.test", "ann@other.test")]
    assert [(each["sent"], each["received"]) for each in accounts] == [(1, 1), (1, 1), (0, 1)]


def test_a_full_mailbox_is_an_account_and_shows_what_bounced(tmp_path):
    log = log_with(tmp_path, (None, "x@far.test", to_mailbox("cy@here.test", "bounced (552 5.2.2 Quota exceeded)")))
    (failure,) = answer("account", "cy@here.test", "--log", log)["failures"]
    assert failure["reason"] == "552 5.2.2 Quota exceeded"


def test_copies_to_oneself_all_count(tmp_path):
    messages = [("ann", "ann@here.test", to_mailbox(f"{n}@here.test"), to_mailbox("ann@here.test")) for n in range(12)]
    assert answer("digest", "--log", log_with(tmp_path, *messages))["sent"] == 24


def test_mail_that_was_stuck_before_the_log_began_is_deferred_once(tmp_path):
    retry = "mx postfix/smtp[4]: A1: to=<b@far.test>, relay=none, delay=9000, status=deferred (no route)"
    (tmp_path / "mail.log").write_text(f"Mar  2 09:00:00 {retry}\nMar  2 10:00:00 {retry}\n")
    found = answer("digest", "--log", tmp_path / "mail.log")
    assert (found["deferred"], found["deferred_again"], found["deferral_reasons"][0]["key"]) == (1, 1, "no route")


@pytest.mark.parametrize("members", [["cy", "dee"], ["team", "cy"], ["cy", "team"], ["cy"]])
def test_an_alias_that_waited_for_a_filter_counts_as_its_members(tmp_path, members):
    to_filter = "smtp[6]: A1: to=<team@here.test>, relay=127.0.0.1[127.0.0.1]:10024"
    saved = "relay=mx[private/lmtp], delay=1, status=sent (Saved)"
    texts = [
        "smtpd[1]: A1: client=mx[198.51.100.7]",
        "cleanup[2]: A1: message-id=<one@far.test>",
        "qmgr[3]: A1: from=<x@far.test>, size=9, nrcpt=1 (queue active)",
        f"{to_filter}, delay=1, status=deferred (451 4.5.0 Error in processing)",
        "smtpd[1]: B2: client=localhost[127.0.0.1]",
        "cleanup[2]: B2: message-id=<one@far.test>",
        f"qmgr[3]: B2: from=<x@far.test>, size=9, nrcpt={len(members)} (queue active)",
        f"{to_filter}, delay=600, status=sent (250 queued as B2)",
        *(f"lmtp[5]: B2: to=<{name}@here.test>, orig_to=<team@here.test>, {saved}" for name in members),
    ]
    (tmp_path / "mail.log").write_text("".join(f"Mar  2 09:00:00 mx postfix/{text}\n" for text in texts))
    found = answer("digest", "--log", tmp_path / "mail.log")
    assert (found["received"], found["delivered"], found["deferred"]) == (len(members), len(members), 1)


@pytest.mark.parametrize("retried", ["09:01:00", "09:30:00"])
@pytest.mark.parametrize("alias", ["team", "dee"])
def test_what_an_alias_of_exims_leads_to_is_one_recipient_though_it_is_named_in_two_ways(tmp_path, alias, retried):
    route = f"<{alias}@here.test> R=local_user T=mail_spool"
    log = tmp_path / "mainlog"
    log.write_text(
        "2026-03-02 09:00:00 1vwz8C-000001-00 <= x@far.test H=mx [198.51.100.7] P=esmtp S=9 id=one@far.test\n"
        f"2026-03-02 09:00:00 1vwz8C-000001-00 == dee@mx.here.test {route} defer (-22): mailbox is full\n"
        f"2026-03-02 {retried} 1vwz8C-000001-00 => dee {route}\n"
    )
    assert answer("digest", "--log", log)["received"] == 1
    assert traced(log, "one@far.test") == [("dee@mx.here.test", "sent", "", ["deferred", "sent"])]


def test_a_reason_that_several_providers_gave_is_not_laid_on_one(tmp_path):
    bounces = [
        f"to=<a@{name}.test>, relay=mx.{name}.test[203.0.113.9]:25, delay=1, status=bounced (550 No such user)"
        for name in ("one", "one", "two")
    ]
    log = log_with(tmp_path, *(("ann", "ann@here.test", bounce) for bounce in bounces))
    (reason,) = answer("digest", "--log", log)["bounce_reasons"]
    assert (reason["count"], reason["provider"], reason["other_providers"]) == (3, "one.test", 1)
    assert "(one.test and 1 other)" in invoke("digest", "--log", log).stdout


@pytest.mark.parametrize("sender", ["SRS0=Hh=TT=far.test=x@relay.test", "prvs=1234abcd=x@far.test"])
def test_a_tagged_sender_is_traced_as_logged_and_without_its_tag(tmp_path, sender):
    log = log_with(tmp_path, (None, sender, to_mailbox("cy@here.test")))
    assert traced(log, sender) == traced(log, "x@far.test") == [("cy@here.test", "sent", "Saved", ["sent"])]


def test_a_plus_in_quotes_begins_no_extension(tmp_path):
    log = log_with(tmp_path, (None, "x@far.test", to_mailbox('"a+b c"@here.test')))
    assert answer("digest", "--log", log)["top_recipients"][0]["key"] == '"a+b c"@here.test'


def test_lines_that_two_files_have_count_once(story):
    lines = story.read_text().splitlines(keepends=True)
    story.with_name("mail.info").write_text("".join(lines[3:]))
    assert answer("digest", "--log", story, story.with_name("mail.info")) == answer("digest", "--log", story)


def traced(log, text, *options):
    found = json_lines(invoke("trace", text, "--log", log, "--json", *options).stdout)
    return [
        (each["recipient"], each["outcome"], each["reply"], [hop["fate"] for hop in each["hops"]]) for each in found
    ]


def test_a_message_is_followed_through_a_filter_and_its_retries(story):
    whole = [
        ("late@far.test", "sent", "250 at last", ["passed", "deferred", "sent"]),
        ("never@far.test", "expired", "452 still", ["passed", "deferred", "deferred", "expired"]),
        ("cy@here.test", "sent", "Saved", ["passed", "sent"]),
    ]
    for text in ("B2", "One@here.test", "message-id=<One@here.test>", "ann"):
        assert traced(story, text) == whole
    assert traced(story, "never@far.test") == [whole[1]]
    assert traced(story, "team@here.test") == [whole[2]]
    assert traced(story, "late@far.test", "--until", "2026-03-02T09:10:00Z") == [whole[0]]
    held = ("ann@here.test", "expired", "it was deleted with postsuper", ["held", "removed"])
    assert traced(story, "A1") == [*whole, held], "the id was used again"


def test_refusals_and_discards_are_traced_and_a_messages_text_is_not_kept(story):
    assert traced(story, "three@far.test") == [("ann@here.test", "refused", "5.7.1 \x1b[2JSpam", ["refused"])]
    assert traced(story, "D4") == [("ann@here.test", "refused", "milter triggers DISCARD action", ["discarded"])]
    text = invoke("trace", "ann@here.test", "--log", story).stdout + invoke("digest", "--log", story).stdout
    assert "\x1b" not in text
    assert "secret" not in text


def test_the_story_in_figures(story):
    found = answer("digest", "--log", story)
    wanted = {"sent": 3, "received": 0, "delivered": 2, "deferred": 2, "expired": 1, "refused": 1, "discarded": 1}
    assert wanted.items() <= found.items()
    assert answer("account", "ann", "--log", story)["expired"] == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "is empty"), ("a,b\n1,2\n", "is not a log of"), ("Mar  2 09:00:00 mx cron[7]: done\n", "none of the lines")],
)
def test_a_file_that_is_no_mail_log_is_refused(tmp_path, content, cause):
    (tmp_path / "some.log").write_text(content)
    assert cause in invoke("digest", "--log", tmp_path / "some.log", code=1).stderr


def test_with_the_history_off_nothing_is_kept_and_that_is_said(story):
    config = write_config(story.parent, LOG)
    invoke("run", "--once", "--config", config)
    assert len(json_lines(invoke("trace", "B2", "--config", config, "--json").stdout)) == 3
    write_config(story.parent, LOG, history={"enabled": False})
    invoke("run", "--once", "--config", config)
    assert "history.enabled is false" in invoke("digest", "--config", config, code=2).stderr
    write_config(story.parent, LOG)
    invoke("trace", "B2", "--config", config, code=1)


def test_a_day_that_the_history_lacks_does_not_look_quiet(story):
    config = write_config(story.parent, LOG)
    invoke("run", "--once", "--config", config)
    assert "only has what was logged" in json.loads(spoolwatch("digest", "--config", config, "--json").stdout)["gap"]
