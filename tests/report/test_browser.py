"""The interactive map, driven in Chromium with no network."""

import csv
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import dmelm
from dmelm.stages.embedding import drawing

from helpers import LOCAL, summary_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium"),
]

# In milliseconds. With no GPU, and beside other tests, compiling the shaders is slow.
PATIENCE = 180_000
KINDS = [
    "</script><img src=x onerror=alert(1)>",
    "=1+1",
    "细胞",
    "\x1b[0mخلية🧬",
    "<b>a</b> &amp; $x$",
]
SHOWN_KINDS = [kind.replace("\x1b", r"\x1b") for kind in KINDS]
GRADES = ["low", "middle", "high"]
GROUPS = np.arange(600) % 5
NOTES = [f'note {row} "{"needle" if row % 100 == 7 else "hay"}",\n<i>' for row in range(600)]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = 12 * np.eye(6)[GROUPS] + rng.standard_normal((600, 6))
    batches = np.arange(600) // 300
    X[:, 5] += 2 * batches
    table = pd.DataFrame(X).add_prefix("<u>gene ")
    table["income"] = rng.lognormal(GROUPS == 3, 0.5) / 2
    table.loc[3, "income"] = 9
    return table.assign(
        kind=np.array(KINDS)[GROUPS],
        batch=np.array(["first", "second"])[batches],
        day=pd.date_range("2020-01-01", periods=600),
        grade=pd.Categorical.from_codes(np.arange(600) % 3, GRADES, ordered=True),
        # As text, which is how a CSV's kept columns come.
        mass=X[:, 5].round(3).astype(str),
        **{"@note": NOTES},
    )


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("map")
    table.to_parquet(folder / "rows.parquet")
    flags = ("--keep", "kind,@note,mass,day,grade", "--batch", "batch", "--layout", "tsne", *LOCAL)
    flags += ("--clusters", "--no-standardize")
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
    report.set_viewport_size({"width": 1366, "height": 650})
    report.emulate_media(media="screen", color_scheme="light")
    report.click("#map-reset")
    report.select_option("#map-color", label="kind")
    expect(report.locator("#map-count")).to_have_text("600 rows.")
    return report


def read(run, name):
    return dmelm.read(run / "embedding.zarr", name).compute()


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


def surround(page, points, tool="Lasso"):
    page.get_by_role("button", name=tool).click()
    (left, low), (right, high) = points.min(axis=0) - 0.1, points.max(axis=0) + 0.1
    corners = [(left, low), (left, high), (right, high), (right, low)]
    path = corners[::2] if tool == "Box" else corners
    drag(page, *(on_screen(page, *corner) for corner in path))


def markers(page):
    rows = page.locator("#map-contrast tbody tr").all()
    cells = [row.locator("td").all_text_contents() for row in rows]
    return {name: (float(mean), float(others)) for name, mean, others, _ in cells}


def downloaded(page):
    with page.expect_download() as waiting:
        page.click("#map-download")
    with waiting.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_hovering_shows_a_rows_text_as_typed_and_the_wheel_zooms(run, page):
    embedding = read(run, "embedding")
    assert set(page.locator("#map-plot .annotation-text").all_text_contents()) == {
        kind if len(kind) <= 24 else kind[:23] + "…" for kind in SHOWN_KINDS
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
    assert set(page.locator("#map-classes span").all_text_contents()) == set(SHOWN_KINDS)
    colors = "new Set(plot.data[1].marker.color).size"
    assert of_plot(page, colors) == 5
    page.get_by_role("button", name="细胞").click()
    expect(page.locator("#map-count")).to_have_text("120 rows.")
    assert (of_plot(page, colors), of_plot(page, "plot.data[1].x.length")) == (1, 120)
    page.fill("#map-search", "NEEDLE")
    expect(page.locator("#map-count")).to_have_text("6 rows.")
    assert [row["'@note"] for row in downloaded(page)] == NOTES[7::100]
    page.click("#map-reset")
    for name in ("mass", "coordinate 2", "trust"):
        page.select_option("#map-color", label=name)
        expect(page.locator("#map-scale")).to_be_visible()
        assert of_plot(page, colors) > 20
    expect(page.locator("#map-scale")).to_contain_text("Trust is a row's rank")


@pytest.mark.parametrize("tool", ["Box", "Lasso"])
def test_a_selection_is_counted_explained_and_downloaded(table, run, page, tool):
    embedding = read(run, "embedding")
    surround(page, group := embedding[GROUPS == 1], tool)
    expect(page.locator("#map-count")).to_have_text("120 rows selected.")
    expect(page.locator("#map-group")).to_contain_text("100% of these rows are in kind =1+1")
    name, (mean, _) = next(iter(markers(page).items()))
    assert (name, mean) == ("<u>gene 1", pytest.approx(table[name][GROUPS == 1].mean(), rel=5e-4))
    page.select_option("#map-color", label="mass")
    expect(page.locator("#map-count")).to_have_text("120 rows selected.")
    rows = downloaded(page)
    assert [int(row["row"]) for row in rows] == list(range(1, 600, 5))
    assert {row["kind"] for row in rows} == {"'=1+1"}
    found = [float(row["coordinate 1"]) for row in rows]
    np.testing.assert_allclose(found, group[:, 0], atol=1e-4)


def test_hovering_and_a_smaller_lasso_work_inside_a_selection(run, page):
    group = read(run, "embedding")[GROUPS == 1]
    surround(page, group)
    expect(page.locator("#map-count")).to_have_text("120 rows selected.")
    page.mouse.move(*on_screen(page, *np.median(group, axis=0)), steps=3)
    expect(page.locator("#map-tip")).to_contain_text("=1+1")
    low, high = np.quantile(group, [0.2, 0.8], axis=0)
    surround(page, np.array([low + 0.1, high - 0.1]))
    expect(page.locator("#map-count")).to_have_text(re.compile(r"^\d\d rows selected"))
    inside = {int(row["row"]) // 5 for row in downloaded(page)}
    assert len(inside ^ set(np.flatnonzero(((low < group) & (group < high)).all(axis=1)))) < 12


def test_means_are_exact_with_a_long_tail_and_a_wild_cell(table, page):
    page.get_by_role("button", name="خلية").click()
    incomes = table["income"]
    expected = incomes[GROUPS == 3].mean(), incomes[GROUPS != 3].mean()
    assert markers(page)["income"] == pytest.approx(expected, rel=5e-4)
    expect(page.locator("#map-units")).to_contain_text("over all rows, in the input's units")


def test_it_opens_on_the_clusters_and_reset_returns_there(run, page):
    levels, default = read(run, "cluster_levels"), read(run, "cluster").ravel()
    sizes = page.locator("#map-classes small")
    page.select_option("#map-level", index=levels.shape[1] - 1)
    assert (
        list(map(int, sizes.all_text_contents()))
        == pd.Series(levels[:, -1]).value_counts().sort_index().tolist()
    )
    page.select_option("#map-color", label="trust")
    page.get_by_role("button", name="Box").click()
    page.click("#map-reset")
    expect(page.locator("#map-color")).to_have_value("cluster")
    assert of_plot(page, "plot.layout.dragmode") == "pan"
    assert list(map(int, sizes.all_text_contents())) == np.bincount(default).tolist()
    for group in range(5):
        listed = page.locator("#map-classes em").nth(int(default[group]))
        expect(listed).to_contain_text(f"<u>gene {group}")
    expect(page.locator("#batches .title")).to_have_text([re.compile(r"mixing \d\.\d\d")] * 2)


def test_a_short_window_shows_the_tooltip_the_count_and_the_download(run, page):
    page.evaluate("scrollTo(0, 0)")
    embedding = read(run, "embedding")
    page.mouse.move(*on_screen(page, *embedding[embedding[:, 1].argmin()]), steps=2)
    for name in ("tip", "count", "download", "plot"):
        expect(page.locator(f"#map-{name}")).to_be_in_viewport(ratio=0.999)
    assert page.evaluate("scrollY") == 0


def test_dates_numbers_in_text_and_ordered_labels_keep_their_types(page):
    page.select_option("#map-color", label="day")
    expect(page.locator("#map-scale span")).to_have_text(["2020-01-03", "2021-08-19"])
    assert of_plot(page, "new Set(plot.data[1].marker.color).size") > 100
    page.select_option("#map-color", label="grade")
    expect(page.locator("#map-classes span")).to_have_text(GRADES)


def test_a_narrow_dark_window_and_one_without_scripts(run, page, visit):
    page.set_viewport_size({"width": 400, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.click("#map-classes button")
    page.wait_for_function("document.querySelector('#map-plot svg').clientWidth < 400")
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(23, 28, 33)"
    expect(page.locator("#still")).to_be_hidden()
    page.emulate_media(media="print")
    expect(page.locator("#still")).to_be_visible()
    page = visit(run / "report.html", is_drawn=False, java_script_enabled=False)
    assert (page.is_visible("#still"), page.is_visible("#map")) == (True, False)
    sizes = page.locator("#clusters td.number").all_text_contents()
    assert page.locator("#still .legend span").count() == len(sizes) == 5


def test_a_sampled_map_of_three_coordinates_with_a_narrow_one(tmp_path, visit, rng, monkeypatch):
    monkeypatch.setattr(drawing, "DRAWN_ROWS", 300)
    points = rng.standard_normal((3000, 3)) * [1, 1, 0.001]
    shown = dmelm.plot(points, np.arange(3000) % 3, [f"row {row}." for row in range(3000)])
    (tmp_path / "map.html").write_text(shown.html, "utf-8")
    page, eye = visit(tmp_path / "map.html"), "plot.layout.scene.camera?.eye"
    before = of_plot(page, eye)
    drag(page, (400, 300), (520, 340))
    assert of_plot(page, eye) != before

    page.select_option("#map-view", label="2 and 3")
    expect(page.locator("#map-plot .xtitle")).to_have_text("coordinate 2")
    expect(page.locator("#map-stretched")).to_be_visible()
    low, high = of_plot(page, "plot.layout.yaxis.range")
    assert high - low < 2 * np.ptp(points[:, 2])

    absent = next(row for row in range(3000) if f'"row {row}."' not in shown.html)
    page.fill("#map-search", f"row {absent}.")
    searched = re.compile(r"^No match\. Only the \d+ drawn rows of 3,000 were searched\.$")
    expect(page.locator("#map-count")).to_have_text(searched)
    page.click("#map-reset")
    expect(page.locator("#map-view")).to_have_value("3-D")
    page.close()


def test_a_notebooks_frame_draws_one_coordinate_and_finds_a_class(tmp_path, visit):
    labels = [f"type {row % 150}" for row in range(900)]
    cell = dmelm.plot(np.arange(900.0)[:, None], color=labels)._repr_html_()
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{cell}", "utf-8")
    frame = visit(tmp_path / "notebook.html", is_drawn=False).frame_locator("iframe")
    expect(frame.locator("#map-plot[data-ready]")).to_be_visible()
    frame.locator("#map-find").fill("type 149")
    frame.locator("#map-classes button:visible").click()
    expect(frame.locator("#map-count")).to_have_text("6 rows.")
