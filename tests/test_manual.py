import re
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(text, id=f"{page.name}-{number}")
    for page in PAGES
    for number, text in enumerate(re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.M | re.S))
]


@pytest.mark.parametrize("text", EXAMPLES)
def test_every_yaml_example_loads(site, text):
    if "groups" in yaml.safe_load(text):
        assert all(rule["expr"] for group in yaml.safe_load(text)["groups"] for rule in group["rules"])
        return
    site.write_text(text)
    (site.folder / ".env").touch()
    report = site.cronlock("check", "--json", env=dict.fromkeys(re.findall(r"\$\{(\w+)}", text), "x"))
    assert (report.status, report.json["errors"]) == (0, [])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
