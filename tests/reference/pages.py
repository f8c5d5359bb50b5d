"""Each page of docs/reference, and the function that gives its text."""

from pathlib import Path

from tests.reference import commands, events, metrics, notices, routes, sdk, settings

FOLDER = Path(__file__).parents[2] / "docs/reference"
PAGES = {
    "commands.md": commands.write,
    "events.md": events.write,
    "metrics.md": metrics.write,
    "notices.md": notices.write,
    "routes.md": routes.write,
    "sdk.md": sdk.write,
    "settings.md": settings.write,
}
