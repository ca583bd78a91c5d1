"""Tests that need more of the machine than Python."""

import os

import pytest


def unavailable(reason):
    """Skips, but not where CI runs as root. There everything must be tested, and nobody reads the list of skips."""
    if os.environ.get("CI") and os.geteuid() == 0:
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
