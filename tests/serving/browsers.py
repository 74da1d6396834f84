"""Headless Chromium and Firefox, from PATH, kept from every host but the test's own server."""

import os
import shutil

import pytest

CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # The flags above leave a few look-ups of Google's hosts.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FIREFOX = {
    "layout.css.prefers-color-scheme.content-override": 0,  # Dark, which a test cannot ask Firefox for.
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    **dict.fromkeys(
        [
            "app.normandy.enabled",
            "app.update.enabled",
            "browser.safebrowsing.malware.enabled",
            "browser.safebrowsing.phishing.enabled",
            "datareporting.healthreport.uploadEnabled",
            "datareporting.policy.dataSubmissionEnabled",
            "datareporting.usage.uploadEnabled",
            "dom.push.connection.enabled",
            "extensions.update.enabled",
            "network.captive-portal-service.enabled",
            "network.connectivity-service.enabled",
            "toolkit.telemetry.enabled",
        ],
        False,
    ),
}
PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}


def launch(playwright, name):
    path = next(filter(None, map(shutil.which, PROGRAMS[name])), None)
    if not path:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not on PATH")
    if name == "chromium":
        return playwright.chromium.launch(executable_path=path, args=CHROMIUM)
    # By WebDriver BiDi, which Mozilla's own builds speak.
    return playwright.firefox.launch(channel="moz-firefox", executable_path=path, firefox_user_prefs=FIREFOX)
