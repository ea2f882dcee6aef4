"""The system's Chromium, with its own traffic turned off."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.needs import program

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    path = program("chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=QUIET) as browser:
        yield browser


def new_page(context):
    """Its actions wait until a page's scripts have run. Until then a button may do something else, and focus moves."""
    page = context.new_page()
    page.add_init_script("addEventListener('load', () => document.documentElement.setAttribute('loaded', ''))")
    page.add_locator_handler(page.locator("html:not([loaded])"), lambda: None)
    return page
