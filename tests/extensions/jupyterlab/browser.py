"""Steps that the tests in a browser share."""

import os
from pathlib import Path

from playwright.async_api import expect


def document(lab):
    """The one in front. JupyterLab hides the others in a way that Playwright calls visible."""
    return lab.locator(".jp-MainAreaWidget:not([style*='content-visibility: hidden']):visible")


def tab(lab, name):
    """By its file's name, or for a record by a part of its conversation's label."""
    tabs = lab.locator(".lm-DockPanel-tabBar .lm-TabBar-tab")
    records = tabs.and_(lab.locator(f".kg-RecordTab[data-conversation*='{name}']"))
    return records.first.or_(tabs.filter(has_text=name))


async def show(lab, name):
    await tab(lab, name).click()


async def choose(lab, item):
    """From the menu that is open."""
    await lab.locator(".lm-Menu").get_by_text(item, exact=True).click()


async def open_in_lab(start, row, name):
    """Follows a row's link, and gives JupyterLab once the tab with that name is in front."""
    await start.bring_to_front()
    link = row.locator("a[data-lab]")
    if len(start.context.pages) == 1:
        async with start.context.expect_page():
            await link.click()
    else:
        await link.click()
    lab = start.context.pages[1]
    await lab.bring_to_front()
    in_front = tab(lab, name).and_(lab.locator(".lm-mod-current"))
    await expect(in_front).to_be_visible(timeout=180_000)  # JupyterLab may still have to load
    await expect(lab.locator("#jupyterlab-splash")).to_have_count(0)
    return lab


async def picture(page, name):
    """With REVIEW_PICTURES set to a folder, saves the screen there in both themes."""
    if not (folder := os.environ.get("REVIEW_PICTURES")):
        return
    for scheme in ("dark", "light"):
        await page.emulate_media(color_scheme=scheme)
        if "/lab" in page.url:
            is_light = str(scheme == "light").lower()
            await expect(page.locator("body")).to_have_attribute("data-jp-theme-light", is_light)
            await expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        await page.screenshot(path=Path(folder, f"{name}-{scheme}.png"))
