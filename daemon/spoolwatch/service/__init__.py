"""The live driver: wake-ups, signals, systemd, metrics and notifications."""
