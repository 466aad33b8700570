"""Helpers that tests in several folders share."""

import os

import pytest


def require(available, what):
    """Skips the test on a machine that lacks a server or a program, except in CI."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
