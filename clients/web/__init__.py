"""The web client, and the pages that the server serves."""

from pathlib import Path

PAGES_DIRECTORY = Path(__file__).parent / "dist" / "pages"
"""The output of app/build.js, which pip runs."""
PAGES = {f"/{directory.name}/": directory for directory in PAGES_DIRECTORY.glob("*")}
"""The directory of static files for each URL prefix."""
PAGES |= dict.fromkeys(("/", "/viewer/"), PAGES_DIRECTORY / "console")
