from contextlib import contextmanager

import pytest

from tests.runs.chromium import CHROMIUM, launched_chromium


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("there is no Chromium on PATH")
    with launched_chromium() as browser:
        yield browser


@pytest.fixture
def opened(browser):
    """Opens a report, and fails the test if the page logs an error or asks for anything but itself."""

    @contextmanager
    def opened(path, address="", **options):
        with browser.new_context(**options) as context:
            page, requests, errors = context.new_page(), set(), []
            page.set_default_timeout(120_000)
            page.on("request", lambda request: requests.add(request.url.partition("?")[0]))
            page.on("console", lambda message: errors.append(message.text))
            page.on("pageerror", errors.append)
            page.goto(path.as_uri() + address)
            page.wait_for_selector("body[data-ready]")
            yield page
            assert (requests, errors) == ({path.as_uri()}, [])

    return opened
