"""Reports in real browsers, as a new reader meets them."""

import contextlib
import os
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from afterglare.report.glossary import TERMS

BROWSERS = "chromium", "firefox-esr"
PHONE = {"width": 360, "height": 740}

# The text of the studies' sections in its order, with [[name]] where a term is explained.
_PROSE = """() => {
  const body = document.body.cloneNode(true);
  const apart = "header, .answers, body > p, nav, #hurt, #episodes, #provenance, #glossary";
  body.querySelectorAll(`${apart}, h2, h3, summary, script, small`).forEach((e) => e.remove());
  body.querySelectorAll("dt").forEach((e) => e.replaceWith(`[[${e.textContent}]]`));
  body.querySelectorAll("dd").forEach((e) => e.remove());
  body.querySelectorAll("td, th").forEach((e) => e.append(" "));
  return body.textContent;
}"""


def words_of(html):
    """Its text, without the tags that lead to the glossary."""
    return re.sub(r'<a class="term"[^>]*>(.*?)</a>', r"\1", html)


@contextlib.contextmanager
def launched(name):
    if not (path := shutil.which(name)):
        pytest.skip(f"there is no {name} on the PATH")
    with sync_playwright() as playwright:
        if name == "chromium":
            browser = playwright.chromium.launch(executable_path=path)
        else:
            # Going back then loads a page anew, which is the harder case for it.
            uncached = {"browser.sessionhistory.max_total_viewers": 0}
            browser = playwright.firefox.launch(
                channel="moz-firefox", executable_path=path, firefox_user_prefs=uncached
            )
        with contextlib.closing(browser):
            yield browser


def check_on_a_phone(*reports, in_each=False):
    """What every kind of report must do. Firefox is slow to start, so it needs asking for."""
    for name in BROWSERS if in_each or os.environ.get("AFTERGLARE_ALL_BROWSERS") else BROWSERS[:1]:
        with launched(name) as browser:
            page, troubles = browser.new_page(viewport=PHONE), []
            page.on("pageerror", lambda error, found=troubles: found.append(error))
            for report in reports:
                page.goto(report.resolve().as_uri())
                _check(page)
            assert troubles == []


def _check(page):
    assert "policy" in page.locator("header p").inner_text()
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    images = page.evaluate("[...document.images].map((each) => [each.naturalWidth, each.alt])")
    assert all(width and len(alt.split()) > 4 for width, alt in images), images
    links = "[...document.querySelectorAll('a[href^=\"#\"]')].map((each) => each.hash.slice(1))"
    assert page.evaluate(f"{links}.filter((name) => !document.getElementById(name))") == []
    assert "-100.0 to 100.0" not in page.locator("body").inner_text()
    prose = page.evaluate(_PROSE)
    blanked = re.sub(r"\[\[.*?\]\]", lambda name: " " * len(name[0]), prose)
    for term in TERMS:
        if term.name not in ("Policy", "Task", "Episode") and (used := term.find(blanked)):
            assert f"[[{term.name}]]" in prose[: used.start()], (page.title(), term.name)
