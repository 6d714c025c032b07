from html.parser import HTMLParser

import pytest

from jailbind.audit.report import overview
from jailbind.audit.tracing import full_trace

HOSTILE = "\"'><script>alert(1)</script><img src=//x>\u202e"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text, self.rows = set(), set(), "", {}
        self._table = self._cell = None
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)
        if tag == "table":
            self._table = self.rows.setdefault(dict(attributes)["id"], [])
        elif tag == "tr":
            self._table.append([])
        elif tag in ("td", "th"):
            self._cell = self._table[-1]
            self._cell.append("")

    def handle_endtag(self, tag):
        self._cell = None if tag in ("td", "th") else self._cell

    def handle_data(self, data):
        self.text += data
        if self._cell is not None:
            self._cell[-1] += data


@pytest.fixture
def page(project):
    return project.base / "report.html"


def test_the_page_shows_the_table_the_heat_map_and_the_calls(project, jb, job, page):
    words = job("uname; sync", 'extends = "process"\n[tools.gone]\nid = 5\ngate = "never"')
    jb("call", *words, "--trace", "--receipts", project.log)
    jb("call", "nothing", *words[1:], "--receipts", project.log)
    assert jb("audit", "report", project.log, *words[1:], "--out", page).status == 0
    rows = Page(page).rows
    assert [row[:4] for row in rows["decisions"][1:]] == [["5", "gone", "no", "never"], ["20", "job", "no", "open"]]
    heat = dict(zip(*rows["heat"], strict=True))
    assert (heat["rare"][-2:], heat["metadata"][:2], heat["children"][:2]) == ("\N{MULTIPLICATION SIGN}1", "0/", "4/")
    assert [row[1:4] for row in rows["calls"][1:]] == [["job", "20", "exited 0"], ["nothing", "-", "unknown_intent"]]


def test_use_is_not_claimed_without_a_trace(project, jb, page):
    jb("call", "list_repo_dir", "--receipts", project.log)
    jb("audit", "report", project.log, "--out", page)
    assert not any("/" in cell for row in Page(page).rows["heat"] for cell in row)


def test_text_from_models_and_tools_stays_text(project, jb, job, page):
    words = job("touch '<img src=x>'")
    with project.binder(words[-1].read_text().removeprefix("version = 1\n")) as binder:
        binder.dispatch(HOSTILE)
        binder.dispatch("job", {HOSTILE: 1})
        binder.dispatch("job", trace=full_trace(binder.tools[0].profile))
        binder.log.append("finished", 9, HOSTILE, 20, False, {HOSTILE: HOSTILE})
    assert jb("audit", "report", project.log, *words[1:], "--out", page).status == 1
    parsed = Page(page)
    assert "<script>alert(1)</script>" in parsed.text
    assert f"denied create {project.root}/<img src=x>"[:100] in parsed.text
    assert "A log is damaged" in parsed.text
    assert "\u202e" not in parsed.text
    assert not parsed.tags & {"script", "img", "link", "a", "iframe"}
    assert not parsed.attributes & {"src", "href"}
    assert "default-src 'none'" in page.read_text()


def test_a_long_log_is_cut_to_its_last_calls(project, jb, page):
    binder = project.binder()
    for number in range(overview.MOST_CALLS + 3):
        binder.dispatch(f"unknown{number}")
    jb("audit", "report", project.log, "--out", page)
    assert [row[1] for row in Page(page).rows["calls"][1:]] == [f"unknown{n + 3}" for n in range(overview.MOST_CALLS)]


def test_it_replaces_a_report_but_no_other_file(project, jb, page):
    assert [jb("audit", "report", "--out", page).status for _ in range(2)] == [0, 0]
    page.write_text("mine")
    assert (jb("audit", "report", "--out", page).status, page.read_text()) == (2, "mine")
    assert "there is no such log" in jb("audit", "report", "missing.jsonl", "--out", "new.html").err
