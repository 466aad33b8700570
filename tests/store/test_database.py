from spoolwatch.store.database import FILE_NAME, open_state


def test_checkpoints_between_commits_keep_the_log_from_the_length_at_which_a_commit_makes_one(tmp_path):
    with open_state(tmp_path, create=True) as database:
        database.execute("PRAGMA synchronous = OFF")
        (most_pages,) = database.execute("PRAGMA wal_autocheckpoint").fetchone()
        for number in range(most_pages + 1):
            with database.transaction():
                database.set_mark("reader", number)
            database.checkpoint_if_due()
        assert (tmp_path / f"{FILE_NAME}-wal").stat().st_size < most_pages * 4096 / 2
