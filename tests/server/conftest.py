import shutil

import httpx2
import pytest
from proxied import NO_TLS, Proxied

from backstory.server.keys import Keys


@pytest.fixture
def keys(memory):
    return Keys(memory)


@pytest.fixture
def route(memory, fake):
    route = Proxied(fake)
    yield route
    route.close()


@pytest.fixture
def url(memory, route):
    return route.serve(memory)


@pytest.fixture
def http(url):
    with httpx2.Client(base_url=url, verify=NO_TLS, timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not installed (apt-get install chromium)")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser


@pytest.fixture
def page(browser, url):
    with browser.new_context(base_url=url, viewport={"width": 1280, "height": 720}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on(
            "request", lambda request: request.url.startswith((url, "blob:", "data:")) or faults.append(request.url)
        )
        yield page
    assert faults == []
