"""Bounds every table that grows, by age and by rows. Models and cursors bound themselves."""

import math

from spoolwatch.store import alert_log
from spoolwatch.store.activity import TRACE_STEP
from spoolwatch.store.database import Database

MOST_INCIDENTS = 1_000_000
MOST_MESSAGES = 500_000
MOST_REJECTIONS = 10_000
ANSWERS_MARK = "answers"
_PRUNED_MARK = "pruned until"
_DAY = 86400


def prune(database: Database, now: float, retention: float) -> None:
    oldest = _trusted_time(database, now) - retention
    _prune_incidents(database, oldest, now)
    for table, most in (("messages", MOST_MESSAGES), ("rejections", MOST_REJECTIONS)):
        database.execute(f"DELETE FROM {table} WHERE rowid <= (SELECT max(rowid) FROM {table}) - ?", (most,))
        database.execute(f"DELETE FROM {table} WHERE time < ?", (oldest,))
    database.execute(
        "DELETE FROM answers WHERE position <= ?1 AND time < ?2 AND json_extract(CAST(answer AS TEXT), '$.until') < ?2",
        (database.mark(ANSWERS_MARK), oldest),
    )
    # By rows, as a series may be replayed from long ago. Those of the future must not crowd out the rest.
    for (source,) in database.execute("SELECT source FROM tallies").fetchall():
        for span in ((-math.inf, now + _DAY), (now + _DAY, math.inf)):
            database.execute(
                """DELETE FROM trace WHERE source = ?1 AND start > ?2 AND start <= (SELECT start FROM trace
                WHERE source = ?1 AND start > ?2 AND start <= ?3 ORDER BY start DESC LIMIT 1 OFFSET ?4)""",
                (source, *span, int(retention / TRACE_STEP)),
            )


def _trusted_time(database: Database, now: float) -> float:
    """Follows the clock by a day a time at most, so that one which is briefly years ahead erases no history."""
    before = database.mark(_PRUNED_MARK) or now
    database.set_mark(_PRUNED_MARK, int(min(max(now, before - _DAY), before + _DAY)))
    return min(now, before + _DAY)


def _prune_incidents(database: Database, oldest: float, now: float) -> None:
    """Open incidents stay, and so do those with an alert that has not reached the log."""
    # Both times must be old: a series may be replayed from long ago, and the clock may have been behind.
    expired = """closed IS NOT NULL
        AND (stored < ?1 AND closed NOT BETWEEN ?1 AND ?4 OR rowid <= (SELECT max(rowid) FROM incidents) - ?2)
        AND id NOT IN (SELECT incident FROM alerts WHERE position > ?3)"""
    bounds = (oldest, MOST_INCIDENTS, database.mark(alert_log.MARK), now)
    database.execute(f"DELETE FROM alerts WHERE incident IN (SELECT id FROM incidents WHERE {expired})", bounds)
    database.execute(f"DELETE FROM incidents WHERE {expired}", bounds)


def drop_orphan_alerts(database: Database) -> None:
    """A restore takes lines back from the alert log. Once the replay is over, some have met no incident."""
    database.execute(
        """DELETE FROM alerts WHERE position <
        (SELECT position FROM alerts CROSS JOIN incidents ON id = incident ORDER BY position LIMIT 1)"""
    )
