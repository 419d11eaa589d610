import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    """The Chromium on PATH, kept off the network."""
    playwright = pytest.importorskip("playwright.sync_api")
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("needs `chromium` on PATH")
    quiet = ("background-networking", "component-update", "sync", "quic", "gpu")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(
            executable_path=executable, args=[f"--disable-{what}" for what in quiet]
        )
        yield chromium
        chromium.close()
