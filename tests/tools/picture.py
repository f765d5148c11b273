"""Draws the README's picture of a report: python -m tests.tools.picture"""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

import kaio
from tests.tools.patterns import launches

if __name__ == "__main__":
    launcher, arguments = next(rest for name, *rest in launches() if name == "tiled")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1560, "height": 470})
        page.set_content(kaio.report(kaio.profile(launcher, *arguments)).html)
        page.locator("#source tr", has_text="tile[x, y]").click()
        page.screenshot(path=Path(__file__).parents[2] / "docs" / "report.png")
