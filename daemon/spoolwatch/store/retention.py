"""Bounds every table that grows, by age and by rows. Models and cursors bound themselves."""

from spoolwatch.store import alert_log
from spoolwatch.store.activity import TRACE_STEP
from spoolwatch.store.database import Database

MOST_INCIDENTS = 1_000_000
MOST_MESSAGES = 500_000
MOST_REJECTIONS = 10_000
ANSWERS_MARK = "answers"


def prune(database: Database, now: float, retention: float) -> None:
    oldest = now - retention
    _prune_incidents(database, oldest)
    for table, most in (("messages", MOST_MESSAGES), ("rejections", MOST_REJECTIONS)):
        database.execute(f"DELETE FROM {table} WHERE rowid <= (SELECT max(rowid) FROM {table}) - ?", (most,))
        database.execute(f"DELETE FROM {table} WHERE time < ?", (oldest,))
    database.execute(
        "DELETE FROM answers WHERE position <= ?1 AND time < ?2 AND json_extract(CAST(answer AS TEXT), '$.until') < ?2",
        (database.mark(ANSWERS_MARK), oldest),
    )
    # By rows, as a series may be replayed from long ago.
    for (source,) in database.execute("SELECT source FROM tallies").fetchall():
        database.execute(
            """DELETE FROM trace WHERE source = ?1 AND start <=
            (SELECT start FROM trace WHERE source = ?1 ORDER BY start DESC LIMIT 1 OFFSET ?2)""",
            (source, int(retention / TRACE_STEP)),
        )


def _prune_incidents(database: Database, oldest: float) -> None:
    """Open incidents stay, and so do those with an alert that has not reached the log."""
    expired = """closed IS NOT NULL AND (stored < ?1 OR rowid <= (SELECT max(rowid) FROM incidents) - ?2)
        AND id NOT IN (SELECT incident FROM alerts WHERE position > ?3)"""
    bounds = (oldest, MOST_INCIDENTS, database.mark(alert_log.MARK))
    database.execute(f"DELETE FROM alerts WHERE incident IN (SELECT id FROM incidents WHERE {expired})", bounds)
    database.execute(f"DELETE FROM incidents WHERE {expired}", bounds)


def drop_orphan_alerts(database: Database) -> None:
    """A restore takes lines back from the alert log. Once the replay is over, some have met no incident."""
    database.execute(
        """DELETE FROM alerts WHERE position <
        (SELECT position FROM alerts CROSS JOIN incidents ON id = incident ORDER BY position LIMIT 1)"""
    )
