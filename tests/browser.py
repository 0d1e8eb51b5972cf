"""A real Chromium for tests of pages. Add `from browser import open_page` to a test module."""

import shutil

import pytest

DESKTOP, PHONE = 1280, 390
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def open_page():
    """A function that opens an HTML file, at a width, as a Playwright page.

    A script error, a dialog or a request for anything but the file fails the module's last test.
    """
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("no chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    faults = []

    def open_file(path, width=DESKTOP):
        address = path.resolve().as_uri()
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        page.set_default_timeout(10_000)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url != address and faults.append(request.url))
        page.goto(address)
        return page

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=executable, args=QUIET)
        yield open_file
        browser.close()
    assert not faults


def fits_the_screen(page):
    """Whether the page can be read without scrolling sideways."""
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
