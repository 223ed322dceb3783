"""A real Chromium that can resolve no host, and reports every request and error."""

import shutil

import pytest
from selenium import webdriver

ARGUMENTS = (
    "--headless",
    "--no-sandbox",  # It cannot start its own as root, which CI is.
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1200,900",
)


@pytest.fixture(scope="session")
def browser():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    driver = shutil.which("chromedriver")
    if not (chromium and driver):
        # given no path, Selenium would download one.
        pytest.fail(
            "These tests need Chromium. On Debian: apt install chromium chromium-driver", pytrace=False
        )
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    for argument in ARGUMENTS:
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started
