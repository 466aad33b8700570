"""Tells systemd how the service is doing. Without a notify socket it does nothing."""

import os
import socket

import structlog

log = structlog.get_logger()


def notify(*assignments: str) -> None:
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            link.settimeout(1)
            link.sendto("\n".join(assignments).encode(), f"\0{address[1:]}" if address[0] == "@" else address)
    except OSError as error:
        log.warning("cannot reach systemd's notify socket", reason=str(error))


def watchdog_period() -> float | None:
    """Seconds between signs of life: a quarter of what systemd allows."""
    allowed = os.environ.get("WATCHDOG_USEC")
    return int(allowed) / 4e6 if allowed else None
