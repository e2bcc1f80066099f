"""Headless Chromium, which records every console error and every request."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")
_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@contextmanager
def open_page(url, width=1280, height=900):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE_FLAGS)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(120_000)
        page.errors, page.requested_urls = [], []
        page.on(
            "console",
            lambda line: line.type in ("error", "warning") and page.errors.append(line.text),
        )
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("request", lambda request: page.requested_urls.append(request.url))
        page.goto(url)
        yield page
        browser.close()


@contextmanager
def open_report(path, width=1280):
    """Asserts on exit that the page fits `width`, logged no error and requested only itself."""
    with open_page(url := path.absolute().as_uri(), width) as page:
        page.wait_for_selector("body[data-drawn]")
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert (page.errors, page.requested_urls) == ([], [url]), page.errors
