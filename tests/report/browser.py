"""Headless Chromium, as found on PATH. Nothing is downloaded, and nothing is sent anywhere."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from unittest import mock

import pytest
from selenium import webdriver

FLAGS = """
    --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update
    --disable-sync --mute-audio --window-size=1200,900
"""


@contextmanager
def chromium():
    program, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("chromium or chromedriver is not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with (
        tempfile.TemporaryDirectory() as profile,
        mock.patch.dict(os.environ, SE_OFFLINE="true", SE_AVOID_STATS="true"),
    ):
        for flag in (*FLAGS.split(), f"--user-data-dir={profile}", *(["--no-sandbox"] if is_root else [])):
            options.add_argument(flag)
        with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
            browser.set_script_timeout(120)
            yield browser
