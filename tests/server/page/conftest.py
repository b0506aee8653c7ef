"""One browser and one server for all tests of the page.

The browser is Chromium, or Firefox with MPENGINE_TEST_BROWSER=firefox.
"""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from mpengine import Engine
from tests.server.conftest import serving_here
from tests.server.page.lyricist import DESKTOP, PHONE, Lyricist

QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
QUIET_FIREFOX = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}
TIMEOUT_MILLISECONDS = 60_000
expect.set_options(timeout=TIMEOUT_MILLISECONDS)


def installed(*names):
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip(f"{names[0]} is not installed")
    return program


@pytest.fixture(scope="module")
def browser():
    """For no longer, since Playwright keeps an event loop running, which other tests would meet."""
    with sync_playwright() as playwright:
        if os.environ.get("MPENGINE_TEST_BROWSER") == "firefox":
            program = installed("firefox", "firefox-esr")
            yield playwright.firefox.launch(
                channel="moz-firefox", executable_path=program, firefox_user_prefs=QUIET_FIREFOX
            )
        else:
            program = installed("chromium", "chromium-browser")
            yield playwright.chromium.launch(executable_path=program, args=QUIET_CHROMIUM)


@pytest.fixture(scope="module")
def bundled_server():
    with Engine() as engine, serving_here(engine, "songci") as server:
        yield server


@pytest.fixture
def visit(browser, bundled_server):
    """Opens a tab. A test's tabs share their storage, and none may fail or call elsewhere."""
    problems = []
    with browser.new_context(locale="en", viewport=DESKTOP) as context:
        context.set_default_timeout(TIMEOUT_MILLISECONDS)

        def open_tab(size=DESKTOP, server=bundled_server, first=None, wait=True):
            """`first` is a script that runs before the page's own."""
            page = context.new_page()
            own = (server.url, "blob:", "data:", "about:")
            page.on("pageerror", lambda error: problems.append(error))
            page.on("request", lambda call: call.url.startswith(own) or problems.append(call.url))
            page.set_viewport_size(size)
            if first:
                page.add_init_script(first)
            page.goto(server.url)
            return Lyricist(page).settled() if wait else Lyricist(page)

        yield open_tab
    assert not problems


@pytest.fixture
def user(visit):
    return visit()


@pytest.fixture(params=[DESKTOP, PHONE], ids=["desktop", "phone"])
def anywhere(visit, request):
    """A user at each width in turn."""
    return visit(request.param)
