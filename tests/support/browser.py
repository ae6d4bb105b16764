"""One browser for many tests. It runs as Playwright's browser server, because each test has its own event loop."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil

from tests.support.programs import chromium, firefox

# Playwright turns off updates and telemetry. Tests name their servers by address, so Firefox needs to look up no host.
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "dom.push.connection.enabled": False,
    "browser.region.network.url": "",
    # Without a screen it reports no pointer. This is a mouse: fine, and able to hover.
    "ui.primaryPointerCapabilities": 6,
    "ui.allPointerCapabilities": 6,
}
# Over BiDi, Playwright's `fill` assigns to a field's value, which React does not take for typing. This types the text.
FIREFOX_TYPING = """Object.defineProperty(window, "__pw_bidiInsertText", {
    get: () => (text) => void document.execCommand("insertText", false, text),
    set: () => {},
})"""


def _launch_options(name):
    if name == "firefox":
        assert firefox(), "Firefox is missing. On Debian, install the package firefox-esr."
        # This channel drives a stock Firefox over WebDriver BiDi, in place of Playwright's patched build.
        return {"channel": "moz-firefox", "executablePath": firefox(), "firefoxUserPrefs": FIREFOX_PREFERENCES}
    return {"args": ["--disable-gpu", "--disable-quic"]} | ({"executablePath": path} if (path := chromium()) else {})


@contextmanager
def running_browser(name, directory):
    """Yields the URL to connect to."""
    config = directory / "launch.json"
    config.write_text(json.dumps({"host": "127.0.0.1"} | _launch_options(name)))
    command = [sys.executable, "-m", "playwright", "launch-server", "--browser", name, "--config", config]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as launcher:
        url = launcher.stdout.readline().strip()
        assert url.startswith("ws://"), f"{name} did not start: {url}"
        try:
            yield url
        finally:
            # The launcher passes no signal on. Its child, Playwright's driver, closes the browser on this one.
            for driver in psutil.Process(launcher.pid).children():
                driver.send_signal(signal.SIGINT)
