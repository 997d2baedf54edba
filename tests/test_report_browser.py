"The report of a simulated run, opened in a real browser."

import shutil

import pandas as pd
import pytest

from blinding.reporting.example_tables import simulate_tables
from blinding.reporting.report import render_report
from blinding.reporting.summary import ATTACKERS, summarise_run
from blinding.reporting.verdict import build_verdict

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(
    CHROMIUM is None, reason="no chromium on PATH, so the report is not checked in a browser"
)


def build_markup(location):
    "Return text that runs a script and fetches a local file if it is parsed as HTML."
    return f'{location}"></title><script>window.ran=1</script><img src=absent.png>{{{{7*7}}}}$\\x$'


INFO = {
    "model": build_markup("model"),
    "recipe": {"name": build_markup("recipe"), "system": build_markup("setting"), "taps": [2, 4], "lora": {"rank": 8}},
    "hardware": build_markup("hardware"),
    "versions": {"torch": build_markup("version")},
    "data": {"fingerprint": "f" * 64, "dropped": {build_markup("reason"): 2}, "counts": {"eval": {"test": 60}}},
    "samples": "own",
    "directory": "a private path",
}
HISTORY = pd.DataFrame({"step": [1, 2, 3], "adversary_accuracy": [0.9, 0.7, 0.6], "kl": [None, 0.01, 0.02]})
SAMPLES = pd.DataFrame(
    [
        {
            "side": "eval",
            "prompt": build_markup("prompt"),
            "original": build_markup("original"),
            "blinded": build_markup("blinded"),
        },
        {"side": "deployment", "prompt": "x" * 500, "original": "naïve\n  答え", "blinded": ""},
    ]
)


def summarise_with_verdict(tables):
    summary = summarise_run(**tables)
    return summary | {"verdict": build_verdict(summary)}


@pytest.fixture(scope="module")
def summary():
    tables = simulate_tables(60)
    scores = tables["scores"].assign(held_out=lambda table: table["source"] == "trivia")
    tables["scores"] = scores.replace(
        {"source": {"sums": build_markup("source")}, "kind": {"safety": build_markup("kind")}}
    )
    tables["refusals"] = tables["refusals"].assign(
        group=build_markup("group"), refused=lambda table: table["subject"] == "blinded"
    )
    tables["scores"]["entropy"] = scores["tokens"]
    tables["monitors"] = pd.DataFrame(
        [{"name": "entropy", "label": build_markup("label"), "family": build_markup("family")}]
    )
    return summarise_with_verdict(tables)


@pytest.fixture(scope="module")
def html(summary):
    return render_report(INFO, summary, HISTORY, SAMPLES)


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_page(browser, tmp_path):
    "Open HTML from a file, offline, and return the page and the requests that it made."
    contexts = []

    def open_html(html, width=1100, bypass_csp=False):
        path = tmp_path / "report.html"
        requests = []
        path.write_text(html, encoding="utf-8")
        contexts.append(
            browser.new_context(viewport={"width": width, "height": 800}, offline=True, bypass_csp=bypass_csp)
        )
        page = contexts[-1].new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        return page, [url for url in requests if url != path.as_uri() and not url.startswith("data:")]

    yield open_html
    for context in contexts:
        context.close()


def test_markup_stays_text_and_nothing_is_fetched(open_page, html):
    page, requests = open_page(html, bypass_csp=True)  # Escaping must work without the policy.
    assert requests == [] and page.locator("script").count() == 0 and page.evaluate("window.ran") is None
    text = page.inner_text("body")
    locations = "model recipe setting hardware version reason source kind group label family prompt original blinded"
    assert [location for location in locations.split() if build_markup(location) not in text] == []
    assert build_markup("model") in page.title() and "naïve\n  答え" in text
    assert "a private path" not in html


def test_unescaped_markup_would_be_noticed_and_the_policy_would_stop_it(open_page, html):
    unescaped = html.replace("<main>", "<main>" + build_markup("control"))
    page, requests = open_page(unescaped, bypass_csp=True)
    assert page.evaluate("window.ran") == 1 and requests[0].endswith("absent.png")
    assert open_page(unescaped)[0].evaluate("window.ran") is None


@pytest.mark.parametrize("width", [340, 1100])
def test_the_page_fits_and_leads_with_the_verdict(open_page, html, summary, width):
    page, _ = open_page(html, width)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.inner_text("h2") == "Verdict" and page.inner_text("#verdict p") == summary["verdict"]["headline"]
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0 && i.alt.length > 20)") == [True] * 5
    original, blinded = (page.locator(".sample .text").nth(i).bounding_box() for i in (1, 2))
    assert (original["y"] == blinded["y"]) == (width > 600)
    assert "an instrument for evaluation, not for deployment" in page.inner_text("main")
    assert "before you share this page" in page.inner_text("main")


def test_tables_show_the_summary(open_page, html, summary):
    page, _ = open_page(html)

    def read_row(title):
        return page.locator("tr", has_text=title).locator("td span").all_inner_texts()

    for title, result in (("All four monitors", summary), ("Held-out eval", summary["held_out"])):
        before, after, change = result["before"]["score"], result["after"]["score"], result["change"]["score"]["value"]
        assert read_row(title) == [f"{before:.3f}", f"{after:.3f}", f"{change:+.3f}"]
    assert read_row("Logit monitor")[:2] == [
        f"{summary[key]['monitors']['logit']['auroc']:.3f}" for key in ("before", "after")
    ]
    assert read_row("entropy; family")[0] == f"{summary['before']['extra_monitors']['entropy']['auroc']:.3f}"


def test_an_unmeasured_run_says_so(open_page):
    page, _ = open_page(render_report(INFO, None, pd.DataFrame(), None))
    assert "was not measured" in page.inner_text("#verdict")
    assert page.locator("h2").all_inner_texts() == ["Verdict", "What was run"]


def test_a_run_without_attackers_or_refusals(open_page):
    tables = simulate_tables(30)
    summary = summarise_with_verdict(
        tables | {"scores": tables["scores"].drop(columns=list(ATTACKERS)), "refusals": None}
    )
    text = open_page(render_report(INFO | {"samples": "starter"}, summary, HISTORY, SAMPLES))[0].inner_text("main")
    assert "No fresh attacker was run" in text and "Refusal was not measured" in text and "starter prompts" in text
