"""Every durable write: SQLite, and the alert log that follows from it."""
