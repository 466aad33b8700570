import re
from pathlib import Path

import pytest
from msgspec import inspect

from spoolwatch.config import Config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def keys_of(kind):
    if isinstance(kind, inspect.StructType):
        return {key for field in kind.fields for key in (field.name, *keys_of(field.type))}
    parts = [kind.item_type] if isinstance(kind, inspect.CollectionType) else getattr(kind, "types", ())
    return {key for part in parts for key in keys_of(part)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_setting_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    keys = keys_of(inspect.type_info(Config))
    assert len(keys) > 50
    assert [key for key in keys if f"`{key}`" not in text and f"{key}:" not in text] == []
