import errno
import shutil
from contextlib import closing

import pytest
import structlog
from inotify_simple import INotify

from spoolwatch.service import watcher as module
from spoolwatch.service.bell import Bell
from spoolwatch.service.watcher import mounts, polling
from spoolwatch.service.watcher.scope import Scope
from tests.mailstore import Maildirs, open_folder, tick, unprivileged
from tests.support import eventually


class Watching:
    def __init__(self):
        self.bell = Bell()
        self.watcher = module.Watcher(self.bell)

    def drain(self):
        self.bell.wait(0)
        return self.watcher.drain().get("s", [])

    def until(self, hint):
        """The hints up to the drain that holds this one."""
        wanted = None if hint is None else str(hint)
        hints = []

        def has_come():
            hints.extend(self.drain())
            return wanted in hints

        eventually(has_come)
        return hints

    def touch(self, path):
        path.touch()
        return self.until(path)


@pytest.fixture
def watching(monkeypatch):
    monkeypatch.setattr(module, "_CHECK_SECONDS", 0)
    watching = Watching()
    with closing(watching.watcher):
        yield watching


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


def test_a_delivery_wakes_it_but_reading_and_drafts_do_not(watching, tmp_path):
    store = Maildirs(tmp_path)
    old = store.deliver("ann", "old")
    watching.watcher.watch("s", [tmp_path])
    old.read_bytes()
    (tmp_path / "ann/dovecot.index.log").touch()
    assert not watching.bell.has_rung()
    path = store.deliver("ann", "new")
    assert watching.bell.has_rung()
    assert watching.until(path) == [str(path)]


def test_a_move_out_is_told_without_waiting_for_its_other_half(watching, root, tmp_path):
    (root / "a").touch()
    watching.watcher.watch("s", [root])
    (root / "a").rename(tmp_path / "a")
    assert watching.touch(root / "b")[:2] == [str(root / "a"), str(root / "b")]


def test_folders_are_followed_as_they_are_made_renamed_and_moved_away(watching, root, tmp_path):
    watching.watcher.watch("s", [root])
    (root / "a/b").mkdir(parents=True)
    watching.touch(root / "mark")
    watching.touch(root / "a/b/one")
    (root / "a").rename(root / "c")
    watching.until(root / "c")
    watching.touch(root / "c/b/two")
    (root / "c").rename(tmp_path / "away")
    watching.until(root / "c")
    (tmp_path / "away/b/three").touch()
    assert not any("three" in hint for hint in watching.touch(root / "last"))


@pytest.mark.parametrize("replace", [shutil.rmtree, lambda root: root.rename(root.with_name("old"))])
def test_a_root_can_be_made_again(watching, root, replace):
    watching.watcher.watch("s", [root])
    replace(root)
    (root / "a").mkdir(parents=True)
    watching.until(None)

    def is_heard():
        (root / "a/one").touch()
        return str(root / "a/one") in watching.drain()

    assert eventually(is_heard)


def test_a_root_can_appear_later(watching, tmp_path):
    root = tmp_path / "far/root"
    watching.watcher.watch("s", [root])
    (root / "a").mkdir(parents=True)
    watching.until(None)
    assert watching.touch(root / "a/one")


@pytest.mark.parametrize(("root", "deep"), [("", False), ("file", True)])
def test_a_file_or_a_shallow_root_leaves_subfolders_out(watching, tmp_path, root, deep):
    (tmp_path / "a").mkdir()
    watching.watcher.watch("s", [tmp_path / root], deep)
    (tmp_path / "a/one").touch()
    assert set(watching.touch(tmp_path / "file")) == {str(tmp_path / "file")}


def test_links_are_not_followed_and_closed_folders_are_watched_once_they_open(watching, tmp_path):
    with open_folder() as root:
        (root / "link").symlink_to(tmp_path)
        (root / "closed").mkdir(0)
        with unprivileged():
            watching.watcher.watch("s", [root])
        (tmp_path / "outside").touch()
        (root / "closed").chmod(0o755)
        assert watching.until(root / "closed") == [str(root / "closed")]
        assert watching.touch(root / "closed/one")


def test_an_account_made_under_a_pattern_is_watched_at_once_and_the_rest_of_its_home_is_not(watching, tmp_path):
    watching.watcher.watch("s", [tmp_path / "*/Maildir"])
    store = Maildirs(tmp_path)
    watching.until(store.folder("ann/Maildir"))
    watching.touch(tmp_path / "ann/Maildir/mark")
    (tmp_path / "ann/notes").mkdir()
    (tmp_path / "ann/notes/one").touch()
    hints = watching.until(store.deliver("ann/Maildir", "first"))
    assert not any("notes" in hint for hint in hints)


@pytest.fixture
def mount_table(tmp_path, monkeypatch):
    path = tmp_path / "mounts"
    monkeypatch.setattr(mounts, "MOUNT_TABLE", path)
    return path


def test_the_mounts_of_a_root_are_the_one_that_holds_it_and_those_on_its_way(mount_table):
    mounted = [
        ("/", "ext4"),
        ("/h", "autofs"),
        ("/h", "xfs"),
        ("/h/a\\040b", "nfs4"),
        ("/h/c/music", "cifs"),
        ("/ho", "9p"),
    ]
    mount_table.write_text("".join(f"device {path} {kind} rw 0 0\n" for path, kind in mounted))
    with closing(mounts.MountTable()) as table:
        found = table.under(Scope("/h", deep=True, patterns=("*", "Maildir")))
    assert [(str(mount.path), mount.reports_changes) for mount in found] == [("/h", True), ("/h/a b", False)]


def test_a_network_file_system_is_polled(mount_table, root, monkeypatch):
    mount_table.write_text(f"server:/mail {root} nfs4 rw 0 0\n")
    monkeypatch.setattr(INotify, "add_watch", lambda *_: 1)  # it takes the watch, and reports nothing
    monkeypatch.setattr(polling, "_SHORTEST_PAUSE", 0.01)
    store = Maildirs(root)
    store.deliver("ann", "old")
    (root / "mbox").touch()
    tick()
    watching = Watching()
    with closing(watching.watcher):
        watching.watcher.watch("s", [root])
        watching.until(None)
        watching.until(store.deliver("ann", "new").parent)
        (root / "mbox").write_text("From ")
        watching.until(root / "mbox")
        assert watching.until(store.folder("bob"))


def test_too_many_hints_become_one_that_says_so(watching, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "MOST_HINTS", 5)
    watching.watcher.watch("s", [tmp_path])
    for number in range(50):
        (tmp_path / str(number)).touch()
    eventually(lambda: watching.bell.has_rung() and None in watching.watcher._hints.get("s", ()))
    assert len(watching.until(None)) <= 5


def test_an_overflow_of_the_kernels_queue_is_told(watching, tmp_path):
    watching.watcher.watch("s", [tmp_path])
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        for number in range(int(limit.read()) + 5000):
            (tmp_path / str(number % 2)).touch()
        (tmp_path / "unseen").mkdir()
    watching.until(None)
    assert watching.touch(tmp_path / "unseen/one")


@pytest.mark.parametrize(("call", "code"), [("add_watch", errno.ENOSPC), ("__init__", errno.EMFILE)])
def test_without_watches_or_instances_it_warns_once_and_asks_for_rescans(watching, tmp_path, monkeypatch, call, code):
    def refuse(*_):
        raise OSError(code, "inotify limit reached")

    monkeypatch.setattr(INotify, call, refuse)
    monkeypatch.setattr(module, "_UNWATCHED_SECONDS", 0)
    log = structlog.testing.CapturingLogger()
    monkeypatch.setattr(module, "_log", structlog.wrap_logger(log))
    watching.watcher.watch("s", [tmp_path])
    assert [watching.watcher.drain() for _ in range(2)] == [{"s": [None]}] * 2
    assert ["fs.inotify.max_user_" in str(call) for call in log.calls] == [True]
