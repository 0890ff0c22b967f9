"""The interactive map, driven in Chromium with no network."""

import csv
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import dmelm

from helpers import LOCAL, summary_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium"),
]

# In milliseconds. With no GPU, and beside other tests, compiling the shaders is slow.
PATIENCE = 180_000
KINDS = ["</script><img src=x onerror=alert(1)>", "=1+1", "细胞", "เซลล์", "<b>a</b> &amp; $x$"]
GROUPS = np.arange(600) % 5
NOTES = [f'note {row} "{"needle" if row % 100 == 7 else "hay"}",\n<i>' for row in range(600)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("map")
    X = 12 * np.eye(6)[GROUPS] + np.random.default_rng(0).standard_normal((600, 6))
    table = pd.DataFrame(X).add_prefix("<u>gene ").assign(kind=np.array(KINDS)[GROUPS])
    table.assign(**{"@note": NOTES, "mass": X[:, 5]}).to_parquet(folder / "rows.parquet")
    flags = ("--color-by", "kind", "--keep", "@note,mass", "--layout", "tsne", *LOCAL)
    summary_of("embed", folder / "rows.parquet", *flags, "--out", folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture(scope="module")
def troubles():
    return []


@pytest.fixture(autouse=True)
def _no_error_dialog_or_request(troubles):
    yield
    seen, troubles[:] = list(troubles), []
    assert seen == []


@pytest.fixture(scope="module")
def visit(browser, troubles):
    def opened(path, is_drawn=True, **options):
        page = browser.new_page(offline=True, **options)
        local = (path.as_uri(), "data:", "blob:")
        page.set_default_timeout(PATIENCE)
        page.on("console", lambda line: line.type == "error" and troubles.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(local) or troubles.append(sent.url))
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        if is_drawn:
            page.wait_for_selector("#map-plot[data-ready]")
        return page

    expect.set_options(timeout=PATIENCE)
    return opened


@pytest.fixture(scope="module")
def report(run, visit):
    return visit(run / "report.html")


@pytest.fixture
def page(report):
    """The report, which several tests share since it is slow to open."""
    report.select_option("#map-color", label="kind")
    report.click("#map-reset")
    expect(report.locator("#map-count")).to_have_text("600 rows.")
    return report


def of_plot(page, expression):
    return page.locator("#map-plot").evaluate(f"plot => {expression}")


def on_screen(page, x, y):
    page.locator("#map-plot").scroll_into_view_if_needed()
    box = page.locator("#map-plot .nsewdrag").bounding_box()
    (left, right), (low, high) = of_plot(page, "[plot.layout.xaxis.range, plot.layout.yaxis.range]")
    across, down = (x - left) / (right - left), (high - y) / (high - low)
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def drag(page, first, *others):
    page.mouse.move(*first)
    page.mouse.down()
    for point in others:
        page.mouse.move(*point, steps=3)
    page.mouse.up()


def downloaded(page):
    with page.expect_download() as waiting:
        page.click("#map-download")
    with waiting.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_hovering_shows_a_rows_text_as_typed_and_the_wheel_zooms(run, page):
    embedding = dmelm.read(run / "embedding.zarr").compute()
    assert set(page.locator("#map-plot .annotation-text").all_text_contents()) == {
        kind if len(kind) <= 24 else kind[:23] + "…" for kind in KINDS
    }
    row = 5 * embedding[GROUPS == 0, 0].argmax()
    page.mouse.move(*on_screen(page, *embedding[row]))
    expect(page.locator("#map-tip")).to_contain_text(f"note {row} ")
    shown = page.locator("#map-tip dd").all_text_contents()
    assert {str(row), NOTES[row], KINDS[0]} <= set(shown)
    assert page.locator("#map img, #map b, #map u").count() == 0
    left, right = of_plot(page, "plot.layout.xaxis.range")
    page.mouse.wheel(0, -400)
    width = "(([a, b]) => b - a)(document.getElementById('map-plot').layout.xaxis.range)"
    page.wait_for_function(f"{width} < {0.95 * (right - left)}")
    page.click("#map-reset")
    page.wait_for_function(f"{width} > {0.99 * (right - left)}")


def test_recolouring_isolating_and_searching(page):
    assert set(page.locator("#map-classes span").all_text_contents()) == set(KINDS)
    colors = "new Set(plot.data[1].marker.color).size"
    assert of_plot(page, colors) == 5
    page.get_by_role("button", name="细胞").click()
    expect(page.locator("#map-count")).to_have_text("120 rows.")
    assert (of_plot(page, colors), of_plot(page, "plot.data[1].x.length")) == (1, 120)
    page.fill("#map-search", "NEEDLE")
    expect(page.locator("#map-count")).to_have_text("6 rows.")
    assert [row["'@note"] for row in downloaded(page)] == NOTES[7::100]
    page.click("#map-reset")
    for name in ("mass", "trust", "coordinate 2"):
        page.select_option("#map-color", label=name)
        expect(page.locator("#map-scale")).to_be_visible()
        assert of_plot(page, colors) > 20


@pytest.mark.parametrize("tool", ["Box", "Lasso"])
def test_a_selection_is_counted_explained_and_downloaded(run, page, tool):
    embedding = dmelm.read(run / "embedding.zarr").compute()
    page.get_by_role("button", name=tool).click()
    group = embedding[GROUPS == 1]
    (left, low), (right, high) = group.min(axis=0) - 0.1, group.max(axis=0) + 0.1
    corners = [(left, low), (left, high), (right, high), (right, low)][:: 1 + (tool == "Box")]
    drag(page, *(on_screen(page, *corner) for corner in corners))
    expect(page.locator("#map-count")).to_have_text("120 rows selected.")
    name, mean, *_ = page.locator("#map-contrast tbody tr:first-child td").all_text_contents()
    assert (name, float(mean)) == ("<u>gene 1", pytest.approx(12, abs=0.3))
    rows = downloaded(page)
    assert [int(row["row"]) for row in rows] == list(range(1, 600, 5))
    assert {row["kind"] for row in rows} == {"'=1+1"}
    found = [float(row["coordinate 1"]) for row in rows]
    np.testing.assert_allclose(found, group[:, 0], atol=1e-4)


def test_a_narrow_dark_window_and_one_without_scripts(run, visit):
    page = visit(run / "report.html", viewport={"width": 400, "height": 800}, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(23, 28, 33)"
    expect(page.locator("#still")).to_be_hidden()
    page.emulate_media(media="print")
    expect(page.locator("#still")).to_be_visible()
    page = visit(run / "report.html", is_drawn=False, java_script_enabled=False)
    assert (page.is_visible("#still"), page.is_visible("#map")) == (True, False)
    assert {text.strip() for text in page.locator(".legend span").all_text_contents()} == set(KINDS)


def test_three_coordinates_rotate(tmp_path, visit, rng):
    shown = dmelm.plot(rng.standard_normal((300, 3)), color=np.arange(300) % 3)
    (tmp_path / "map.html").write_text(shown.html, "utf-8")
    page, eye = visit(tmp_path / "map.html"), "plot.layout.scene.camera?.eye"
    before = of_plot(page, eye)
    drag(page, (400, 300), (520, 340))
    assert of_plot(page, eye) != before
    page.select_option("#map-view", label="2 and 3")
    expect(page.locator("#map-plot .xtitle")).to_have_text("coordinate 2")


def test_a_notebooks_frame_draws_one_coordinate_and_finds_a_class(tmp_path, visit):
    labels = [f"type {row % 150}" for row in range(900)]
    cell = dmelm.plot(np.arange(900.0)[:, None], color=labels)._repr_html_()
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{cell}", "utf-8")
    frame = visit(tmp_path / "notebook.html", is_drawn=False).frame_locator("iframe")
    expect(frame.locator("#map-plot[data-ready]")).to_be_visible()
    frame.locator("#map-find").fill("type 149")
    frame.locator("#map-classes button:visible").click()
    expect(frame.locator("#map-count")).to_have_text("6 rows.")
