"""One Chromium for many tests. It runs as Playwright's browser server, because each test has its own event loop."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil

from tests.support.programs import chromium


@contextmanager
def running_browser(directory):
    """Yields the URL to connect to."""
    options = {"host": "127.0.0.1", "args": ["--disable-gpu", "--disable-quic"]}
    if path := chromium():
        options["executablePath"] = path
    config = directory / "launch.json"
    config.write_text(json.dumps(options))
    command = [sys.executable, "-m", "playwright", "launch-server", "--browser", "chromium", "--config", config]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as launcher:
        url = launcher.stdout.readline().strip()
        assert url.startswith("ws://"), f"Chromium did not start: {url}"
        try:
            yield url
        finally:
            # The launcher passes no signal on. Its child, Playwright's driver, closes the browser on this one.
            for driver in psutil.Process(launcher.pid).children():
                driver.send_signal(signal.SIGINT)
