import shutil

import pytest
from daemon.project import Project
from playwright.sync_api import expect, sync_playwright
from web.served import serve

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("NURSERY_SUP_HOME", str(tmp_path / "home"))


@pytest.fixture
def site():
    with serve() as site:
        yield site


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.end()


# Playwright keeps an asyncio loop running in this thread, so it must not outlast a module.
@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[*QUIET, "--no-first-run"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A page that fails its test if a script raises or the content security policy is broken."""
    troubles = []
    with browser.new_context(viewport={"width": 1400, "height": 900}) as context:
        page = context.new_page()
        page.on("pageerror", troubles.append)
        page.on("console", lambda note: "Content Security" in note.text and troubles.append(note.text))
        yield page
    assert troubles == []
