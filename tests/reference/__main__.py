"""Writes docs/reference again."""

from tests.reference.pages import FOLDER, PAGES

for name, write in PAGES.items():
    (FOLDER / name).write_text(write())
