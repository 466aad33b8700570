import gzip
import os
import shutil
import time

import pytest

from spoolwatch.sources.confined import Confined
from spoolwatch.sources.mail.maildir import source as maildir
from spoolwatch.sources.mail.spool import Spool
from tests.mailstore import DAY, Maildirs, Mboxes, Reader, message, subject


@pytest.fixture
def store(tmp_path):
    store = Maildirs(tmp_path / "vmail")
    store.folder("ann")
    return store


@pytest.fixture
def reader(store):
    reader = Reader(store)
    reader.read()
    return reader


def test_one_file_linked_to_two_recipients_is_two_deliveries(store, reader):
    path = store.deliver("ann", "both")
    os.link(path, store.folder("bob") / "new" / path.name)
    reader.read()
    assert reader.deliveries() == {("ann", "both"): 1, ("bob", "both"): 1}


def test_the_same_bytes_delivered_again_count_again(store, reader):
    first = store.deliver("ann", "same")
    store.deliver("ann", "same")
    third = first.with_name("third")
    os.link(first, third)
    store.hints.append(third)
    assert reader.told() == [("same", True, None)] * 3


def test_a_name_that_returns_on_another_message_counts_again(store, reader):
    path = store.deliver("ann", "first", age=100)
    reader.read()
    store.remove("ann", "first")
    reader.read()
    path.write_bytes(message("another"))
    store.hints.append(path)
    assert reader.told() == [("another", True, None)]


@pytest.mark.parametrize("name", ["same", "1.M5P6.mx"])
def test_a_copy_that_is_no_hard_link_is_recognised(store, reader, name):
    path = store.deliver("ann", "pills")
    reader.read()
    copy = store.folder("ann", "Junk") / "new" / (path.name if name == "same" else name)
    shutil.copy(path, copy)
    os.utime(copy, (int(path.stat().st_mtime),) * 2)
    reader.restart()
    assert reader.told() == [("pills", False, "junk")]


def test_different_messages_of_one_size_and_time_are_not_copies(store, reader):
    for name, folder in (("aaa", ""), ("bbb", "Junk")):
        os.utime(store.deliver("ann", name, folder), (int(time.time()) - 5,) * 2)
    assert [mail.delivery for mail in reader.read()] == [True, True]


def test_a_round_trip_while_the_service_is_down_adds_nothing(store, reader):
    store.deliver("ann", "first")
    reader.read()
    store.move("ann", "first", "", "Junk", rename=True)
    store.move("ann", "first", "Junk", "", rename=True)
    reader.restart()
    assert reader.read() == []


def test_moving_more_than_the_history_bound_counts_nothing_again(store):
    for number in range(6):
        store.deliver("ann", f"m{number}", "", "F", age=DAY + number)
    reader = Reader(store, history_per_mailbox=6)
    reader.read()
    for number in range(6):
        store.move("ann", f"m{number}", "", "Archive", rename=True)
        store.deliver("ann", f"imported{number}", "Archive", "F", age=DAY - 100)
    assert {subject(mail) for mail in reader.read()} == {f"imported{number}" for number in range(6)}


def test_renaming_junk_rescues_nothing(store, reader):
    store.deliver("ann", "pills", "Junk")
    reader.read()
    (store.root / "ann/.Junk").rename(store.root / "ann/.Old")
    store.hints += [store.root / "ann/.Junk", store.root / "ann/.Old"]
    assert reader.read() == []


def test_keywords_are_not_flags(store, reader):
    store.deliver("ann", "tagged", "", "abst")
    assert reader.told() + reader.told(2 * DAY) == [("tagged", True, None)]


@pytest.mark.parametrize(
    ("layout", "folder", "teacher"),
    [
        (".", "INBOX.Spam", "junk"),
        (".", "&BCEEPwQwBDw-", "junk"),
        (".", "Junk E-mail.2026", "junk"),
        (".", "Trash.Junk", None),
        ("", "Junk", "junk"),
        ("", "Lists/spam-research", None),
    ],
)
def test_folders_of_both_layouts(tmp_path, layout, folder, teacher):
    store = Maildirs(tmp_path, layout)
    store.deliver("example.org/ann/Maildir", "m", folder)
    (mail,) = Reader(store).read()
    assert (mail.mailbox, mail.lesson and mail.lesson.teacher) == ("ann@example.org", teacher)


def test_the_inbox_may_be_a_folder_beside_the_others(tmp_path):
    for folder in ("INBOX", "Junk"):
        for part in ("new", "cur"):
            (tmp_path / "ann" / folder / part).mkdir(parents=True)
    (tmp_path / "ann/Junk/new/1").write_bytes(message("pills"))
    reader = Reader(Maildirs(tmp_path))
    reader.read()
    assert reader.labels() == {("ann", "pills"): "spam"}


def test_accounts_may_be_called_like_folders(store):
    for user in ("new", "spam", "sent"):
        store.deliver(user, "m")
    reader = Reader(store)
    reader.read()
    assert (reader.deliveries(), reader.labels()) == ({("new", "m"): 1, ("spam", "m"): 1, ("sent", "m"): 1}, {})


def test_one_maildir_is_named_after_its_owner_and_may_be_reached_by_a_link(store, tmp_path):
    store.deliver("example.org/bob/Maildir", "pills", "Junk")
    (store.root / "example.org/ann").symlink_to("bob")
    reader = Reader(store, store.root / "example.org/ann/Maildir")
    reader.read()
    assert reader.labels() == {("ann@example.org", "pills"): "spam"}


def test_a_pattern_keeps_it_out_of_the_rest_of_each_home(store):
    store.deliver("bob/Maildir", "pills", "Junk")
    store.deliver("bob/backup", "copy")
    reader = Reader(store, store.root / "*/Maildir")
    assert reader.source.roots() == [store.root / "*/Maildir"]
    assert reader.told() == [("pills", True, "junk")]
    store.deliver("cat/Maildir", "welcome")
    reader.read()
    assert reader.deliveries() == {("bob", "pills"): 1, ("cat", "welcome"): 1}


def test_names_need_not_be_utf8(store, reader):
    store.deliver(os.fsdecode(b"caf\xe9"), "m")
    (mail,) = reader.read()
    assert mail.mailbox == "caf\\xe9"
    assert "caf\\xe9/new/" in mail.place


def test_only_new_and_cur_hold_messages(store, reader):
    for name in ("tmp/1.partial", "dovecot-uidlist", "new/.nfs001"):
        path = store.root / "ann" / name
        store.hints.append(path)
        path.write_bytes(message("no"))
    assert reader.read() == []


@pytest.mark.parametrize(("name", "written"), [("1", 0), ("1,S=53", 40), ("1", 49)])
def test_a_file_written_in_place_is_waited_for(store, reader, monkeypatch, name, written):
    monkeypatch.setattr(maildir, "_UNENDED_SECONDS", 60)
    path = store.root / "ann/new" / name
    store.hints.append(path)
    path.write_bytes(message("slow")[:written])
    assert reader.read() == []
    path.write_bytes(message("slow", "Hello, all of you.\n"))
    assert [mail.raw for mail in reader.read(1)] == [path.read_bytes()]


def test_a_file_that_stays_empty_is_rejected(store, reader):
    store.deliver("ann", "empty", raw=b"", age=120)
    assert [(mail.delivery, mail.rejected) for mail in reader.read()] == [(True, "the message is empty")]


def test_an_unflagged_import_lands_in_new_and_is_history(store, reader):
    path = store.deliver("ann", "old", age=400 * DAY)
    store.hints.append(path.rename(path.with_name(f"{int(time.time())}.M1P2.mx,S=50,W=54")))
    reader.read()
    assert reader.deliveries(history=True) == {("ann", "old"): 1}


def test_a_date_in_the_future_is_not_believed(store, reader):
    store.deliver("ann", "early", age=-900 * DAY)
    assert reader.read()[0].time <= time.time()


def test_compressed_mail_is_read_and_encrypted_mail_is_only_counted(store, reader):
    store.deliver("ann", "packed", "Junk", raw=gzip.compress(message("packed")))
    assert (reader.told(), reader.reading.note) == ([("packed", True, "junk")], "")
    store.deliver("ann", "sealed", "Junk", raw=b"CRYPTED\x03\x07\x02" + bytes(200))
    (mail,) = reader.read()
    assert (mail.raw, mail.unread, mail.delivery, mail.lesson) == (b"", "encrypted", True, None)
    store.move("ann", "sealed", "Junk", "", rename=True)
    reader.restart()
    assert reader.read() == []
    assert "content is unreadable" in reader.reading.note


def test_a_delivery_lists_no_folder(store, reader, monkeypatch):
    monkeypatch.setattr(os, "scandir", None)
    path = store.deliver("ann", "m")
    store.hints += [store.root / "ann/tmp" / path.name, store.root / "ann/dovecot-keywords", store.root / "stray"]
    monkeypatch.setattr(Spool, "_tick", lambda *_: None)
    assert reader.told() == [("m", True, None)]


def test_a_folder_without_maildirs_says_so(tmp_path):
    reader = Reader(Maildirs(tmp_path))
    reader.read()
    assert reader.reading.note == "no Maildir is there yet"


@pytest.mark.parametrize("pattern", ["", "*/mail"])
def test_a_tree_of_mboxes_is_blind(tmp_path, pattern):
    Mboxes(tmp_path).deliver("ann/mail", "m")
    reader = Reader(Maildirs(tmp_path), tmp_path / pattern)
    reader.read()
    assert reader.reading.problem.startswith(f"{tmp_path}/ann/mail holds mail but no Maildir")


def test_a_pattern_whose_accounts_have_mdbox_in_place_of_a_maildir_is_blind(tmp_path):
    (tmp_path / "ann/mdbox").mkdir(parents=True)
    reader = Reader(Maildirs(tmp_path), tmp_path / "*/Maildir")
    reader.read()
    assert "mdbox" in reader.reading.problem


def test_the_unread_mail_of_a_renamed_account_is_history(store):
    store.deliver("ann", "old", age=DAY)
    reader = Reader(store)
    reader.read()
    (store.root / "ann").rename(store.root / "anne")
    reader.read(1)
    assert reader.deliveries(history=True) == {("ann", "old"): 1, ("anne", "old"): 1}


def test_lost_hints_are_made_up_for_at_once(store, reader):
    for number in range(300):
        store.deliver(f"user{number}", "m")
    store.hints.clear()
    reader.source.notice(None)
    assert len(reader.read()) == 300


def test_a_busy_maildir_is_seldom_listed_and_what_no_event_told_of_is_still_found(store, monkeypatch):
    for number in range(1000):
        store.deliver("ann", f"old {number}")
    reader = Reader(store, store.root / "ann")
    reader.read()
    listed = []
    entries = Confined.entries
    monkeypatch.setattr(Confined, "entries", lambda root, path: listed.append(path) or entries(root, path))
    for second in range(20):
        store.deliver("ann", f"told {second}")
        assert len(reader.read(1)) == 1
    assert listed.count(b"new") <= 2
    store.deliver("ann", "untold")
    store.hints.clear()
    assert [subject(mail) for _ in range(60) for mail in reader.read(1)] == ["untold"]


def test_fifty_thousand_deliveries_while_stopped_are_all_found(store, reader):
    for number in range(50_000):
        with open(f"{store.root}/ann/new/{number}.mx", "wb", buffering=0) as file:
            file.write(message(number))
    reader.restart()
    reader.read()
    assert reader.deliveries(history=False) == {("ann", str(number)): 1 for number in range(50_000)}
