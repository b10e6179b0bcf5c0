"""The page and the notebook's picture, as a user works with them in headless Chromium."""

import re
import shutil

import pytest
import support
from command import CONFLICT, LAYERS, updating
from playwright.sync_api import sync_playwright

import bufferize

WIDE, NARROW = {"width": 1300, "height": 900}, {"width": 380, "height": 700}


def report_of(program, name="in.mlir", **options):
    return bufferize.run(support.parse(program), **options).with_input(program, name)


def crowded(count):
    """A buffer of 1 GiB, and `count` others. The one at line 5 + 3k has 4k + 4 bytes."""
    lines = [
        "func.func @main(%x0: f32, %i: index) -> f32 {",
        "%huge = memref.alloc() : memref<268435456xf32>",
        "memref.store %x0, %huge[%i] : memref<268435456xf32>",
    ]
    for k in range(count):
        type_ = f"memref<{k + 1}xf32>"
        lines += [
            f"%m{k} = memref.alloc() : {type_}",
            f"memref.store %x{k}, %m{k}[%i] : {type_} // {'a long remark ' * 20}its end",
            f"%x{k + 1} = memref.load %m{k}[%i] : {type_}",
        ]
    lines += [
        "%y = memref.load %huge[%i] : memref<268435456xf32>",
        f"%sum = arith.addf %y, %x{count} : f32",
        "return %sum : f32 }",
    ]
    return "\n".join(lines)


@pytest.fixture(scope="module")
def crowded_page():
    return report_of(crowded(300), arena=True).to_html()


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page from a file. It must raise no error, and ask for nothing else."""
    page, trouble, path = browser.new_page(viewport=WIDE), [], tmp_path / "page.html"
    page.on("pageerror", trouble.append)
    page.on("console", trouble.append)
    page.on("request", lambda x: x.url.startswith(path.as_uri()) or trouble.append(x.url))

    def go(text, viewport=WIDE, scheme="light", fragment=""):
        path.write_text(text, encoding="utf-8")
        page.set_viewport_size(viewport)
        page.emulate_media(color_scheme=scheme)
        page.goto(path.as_uri() + fragment)
        return page

    yield go
    page.close()
    assert not trouble


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def text(page, selector):
    return page.locator(selector).first.text_content()


def column(page, position):
    return page.locator(f".buffers tbody td:nth-child({position})").all_text_contents()


def bounds(page, selector):
    return page.locator(selector).first.evaluate("x => x.getBoundingClientRect().toJSON()")


def middle(rectangle):
    return rectangle["x"] + rectangle["width"] / 2, rectangle["y"] + rectangle["height"] / 2


def is_in_sight(page, selector, within):
    (x, y), frame = middle(bounds(page, selector)), bounds(page, within)
    return frame["left"] < x < frame["right"] and frame["top"] < y < frame["bottom"]


def has_focus(page, selector):
    return page.evaluate("selector => document.activeElement.matches(selector)", selector)


def chosen_line(page):
    return int(text(page, "#source [aria-selected] b"))


def search(page, words):
    page.get_by_label("Search the buffers").first.fill(words)


def test_boxes_are_drawn_to_scale_and_lead_to_their_lines(visit):
    page = visit(report_of(CONFLICT, arena=True).to_html())
    copy, other = bounds(page, ".box.copy"), bounds(page, ".box.peak")
    upper, lower = sorted([copy, other], key=lambda box: box["top"])
    assert upper["height"] == pytest.approx(lower["height"], abs=0.2)
    assert upper["height"] > 100
    assert upper["bottom"] == pytest.approx(lower["top"], abs=1)
    assert all(x["left"] < bounds(page, ".peak-step")["x"] < x["right"] for x in (copy, other))
    page.mouse.click(*middle(copy))
    assert text(page, "#source [aria-selected]").startswith("4  %new = tensor.insert")
    told = text(page, ".readout")
    assert re.match("memref<4xf32>: 16 bytes at offset (0|16).*memref.copy at in.mlir:4", told)
    assert "its old contents are still read here" in text(page, ".copies")

    # Pointing at another box tells of that one, and leaves the choice as it is.
    page.mouse.move(*middle(other))
    assert "in.mlir:3" in text(page, ".tip")
    assert text(page, ".readout") == told
    page.click("#source p:has-text('return')")
    assert text(page, ".readout") == "No buffer here is first used at in.mlir:5."
    assert page.locator(".chosen").count() == 0


def test_a_tiny_buffer_a_gigabyte_up_is_found_and_measured_against_both_axes(visit, crowded_page):
    page = visit(crowded_page)
    search(page, "<4xf32>")
    press(page, "Enter", "z")
    told = text(page, ".readout")
    found = re.search(r"16 bytes at offset ([\d,]+)\. It lives from step (\d+) to (\d+)", told)
    offset, first, last = found.groups()
    assert int(offset.replace(",", "")) >= 1 << 30
    assert chosen_line(page) == 14
    box, ticks = bounds(page, ".chosen"), ".time-tick:text-is('{}')"
    assert min(box["width"], box["height"]) > 60
    before, start, end = (
        middle(bounds(page, ticks.format(x)))[0] for x in (int(first) - 1, first, last)
    )
    assert before < box["left"] < start < end < box["right"]
    tick = bounds(page, f".byte-tick:text-is('{offset} B')")
    assert middle(tick)[1] == pytest.approx(box["bottom"], abs=3)

    press(page, "-")
    smaller = bounds(page, ".chosen")
    assert middle(smaller) == pytest.approx(middle(box), abs=1)
    assert smaller["width"] == pytest.approx(box["width"] / 2, abs=2)
    assert smaller["height"] == pytest.approx(box["height"] / 2, abs=2)
    page.get_by_label("Zoom in on bytes").click()
    taller = bounds(page, ".chosen")
    assert (taller["width"], taller["height"]) == pytest.approx((smaller["width"], box["height"]))


def test_zoom_keeps_the_peak_or_the_pointer_and_a_drag_moves(visit, crowded_page):
    page = visit(crowded_page)
    peak, ticks = bounds(page, ".peak-step"), page.locator(".time-tick").all_text_contents()
    page.focus(".plot")
    press(page, "+", "+", "+")
    assert bounds(page, ".peak-step")["x"] == pytest.approx(peak["x"], abs=1)
    assert page.locator(".time-tick").all_text_contents() != ticks
    x, y = middle(bounds(page, ".area"))
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 2000, y)
    page.mouse.up()
    assert text(page, ".peak-name").endswith("\N{RIGHTWARDS ARROW}")
    assert page.locator(".chosen").count() == 0
    press(page, "p")
    assert is_in_sight(page, ".peak-step", ".plot")
    press(page, "0")
    assert page.locator(".time-tick").all_text_contents() == ticks

    page.mouse.move(middle(bounds(page, ".time-tick:text-is('400')"))[0], y)
    at = middle(bounds(page, ".time-tick:text-is('400')"))
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.wait_for_selector(".plot.zoomed")
    assert middle(bounds(page, ".time-tick:text-is('400')")) == pytest.approx(at, abs=2)


def test_the_table_is_sorted_and_searched_and_follows_the_picture(visit, crowded_page):
    page = visit(crowded_page)
    assert column(page, 1)[:3] == ["1,073,741,824", "1,200", "1,196"]
    page.get_by_role("button", name=re.compile("^Bytes")).click()
    assert column(page, 1)[:3] == ["4", "8", "12"]
    page.get_by_label("Next rows").click()
    assert (column(page, 1)[0], text(page, ".tally")) == ("404", "101 to 200 of 301 buffers")
    page.get_by_role("button", name="Lifetime").click()
    assert column(page, 4)[0] == "3"
    for words, types in [("peak", {268435456, 300}), ("STORE 20", {5, 6}), ("nothing", set())]:
        search(page, words)
        assert set(column(page, 2)) == {f"memref<{size}xf32>" for size in types}
    assert page.locator(".box:not(.dim)").count() == 0
    search(page, "")
    page.focus(".plot")
    press(page, "End", "ArrowLeft")
    assert "memref<299xf32>" in text(page, ".buffers [aria-selected]")
    assert is_in_sight(page, ".buffers [aria-selected]", ".buffers")
    press(page, "ArrowDown")
    assert chosen_line(page) == 3


@pytest.mark.parametrize("viewport", [WIDE, NARROW], ids=["wide", "narrow"])
def test_the_keyboard_leads_from_a_line_to_its_buffer_and_back(visit, crowded_page, viewport):
    page = visit(crowded_page, viewport)
    stops = 0
    while not has_focus(page, "#source"):
        press(page, "Tab")
        stops += 1
        assert stops < 30
    press(page, "End", "ArrowUp")
    assert "memref<299xf32>" in text(page, ".readout")
    assert is_in_sight(page, ".chosen", "main")
    assert is_in_sight(page, ".readout", "main")
    press(page, "Enter", "z", "Home", "ArrowRight")
    assert has_focus(page, ".plot")
    assert chosen_line(page) == 5
    assert is_in_sight(page, ".chosen", ".plot")
    assert is_in_sight(page, "#source [aria-selected]", "#source")
    press(page, "Enter")
    assert has_focus(page, "#source")
    press(page, "PageDown", "Escape", "/", "Enter", "End")
    assert has_focus(page, ".buffers table")

    # Nothing is cut off.
    assert text(page, "#source [aria-selected]").endswith("its end")
    for selector in ("html", "main", "#source", ".buffers", "#source [aria-selected]"):
        assert page.locator(selector).evaluate("x => x.scrollWidth <= x.clientWidth"), selector


def test_a_link_leads_to_its_line_and_the_focus_comes_back(visit):
    page = visit(report_of(CONFLICT).to_html(), NARROW)
    page.focus(".copies li:last-child a")
    press(page, "Enter")
    assert (chosen_line(page), has_focus(page, "#source")) == (5, True)
    press(page, "Escape")
    assert has_focus(page, ".copies li:last-child a")
    anchor = page.get_attribute(".copies a", "href")
    page.goto("about:blank")
    assert chosen_line(visit(report_of(CONFLICT).to_html(), fragment=anchor)) == 4


def luminance(color):
    channels = [float(x) / 255 for x in re.findall(r"[\d.]+", color)[:3]]
    linear = [x / 12.92 if x <= 0.04045 else ((x + 0.055) / 1.055) ** 2.4 for x in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_marks_and_text_stand_out(visit, scheme):
    page = visit(report_of(CONFLICT).to_html(), scheme=scheme)
    page.click(".buffers tbody tr")

    def contrast(*parts):
        read = "(x, name) => getComputedStyle(x)[name]"
        low, high = sorted(luminance(page.locator(x).first.evaluate(read, y)) for x, y in parts)
        return (high + 0.05) / (low + 0.05)

    paper, line = ("body", "backgroundColor"), "#source [aria-selected]"
    assert contrast((".chosen", "stroke"), (".halo", "stroke")) > 4.5
    assert contrast((line, "boxShadow"), ("aside", "backgroundColor")) > 4.5
    assert contrast((line, "color"), (line, "backgroundColor")) > 4.5
    assert contrast((".peak-name", "fill"), paper) > 4.5
    for kind in ("peak", "copy"):
        assert contrast((f".box.{kind}", "stroke"), paper) > 3
        assert contrast((f".label.{kind}", "fill"), (f".box.{kind}", "fill")) > 4.5


def test_a_callees_buffers_are_reached_from_its_call_and_from_their_lines(visit):
    page = visit(report_of(LAYERS, arena=True).to_html())
    names = ["most live in the arena: 5 KiB", "peak of the heap: 128 B"]
    assert page.locator(".peak-name").all_text_contents() == names
    assert "5,120 for the whole arena, and 128 for the heap" in text(page, ".function")
    assert "memref<16x32xf32>linalg.matmul in.mlir:8" in text(page, ".live")
    page.click("#source p:has-text('%wide = linalg')")
    assert text(page, "#frame0 .readout").startswith("memref<16x32xf32>: 2,048 bytes")
    assert is_in_sight(page, "#frame0 .chosen", "main")

    page.click("#source p:has-text('%result = linalg')")
    press(page, "ArrowRight")
    assert "as buffer 2 of 2 there" in text(page, ".readout")
    assert "memref" not in text(page, "#frame0 .readout")
    page.click("#frame0 summary")
    page.click(".buffers tbody tr:has-text('@layer')")
    page.get_by_role("link", name="Look inside").click()
    assert has_focus(page, "#frame0[open] > summary")


def test_the_page_says_which_result_lives_in_which_argument():
    report = report_of(updating(4), args="update", alias_results=True)
    assert "Result 0 lives in argument 0." in report.to_html()


def test_every_name_stays_text(visit):
    markup = "</title></script><img src=x onerror=alert(1)>'{{7*7}}"
    program = CONFLICT.replace("@main", f'@"{markup}"').replace(
        "[%c1] : tensor<4xf32>", f'[%c1] : tensor<4xf32> loc("{markup}.py":1:1)'
    )
    program += f"""func.func @spaced(%x: f32, %i: index) {{
      %m = memref.alloc() : memref<4xf32, "{markup}">
      memref.store %x, %m[%i] : memref<4xf32, "{markup}">
      return }}"""
    report = report_of(
        program.replace("%y : tensor<4xf32>", f"%y : tensor<4xf32> // {markup}"), markup
    )
    page = visit(report.to_html(markup) + report._repr_html_())
    page.click(".buffers tbody tr:has-text('onerror') >> nth=-1")
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 1
    assert page.title() == markup
    for selector in ("h1", "h2", "aside", ".copies", ".readout code", "td.type"):
        assert markup in "".join(page.locator(selector).all_text_contents())


def test_a_page_of_20000_ops_has_every_buffer_and_copy(visit):
    count, type_ = 5000, "tensor<4xf32>"
    steps = "".join(
        f"%t{k} = tensor.insert %x{k} into %t[%i] : {type_}\n"
        f"%a{k} = tensor.extract %t{k}[%j] : {type_}\n"
        f"%b{k} = arith.addf %a{k}, %x{k} : f32\n"
        f"%x{k + 1} = arith.mulf %b{k}, %b{k} : f32\n"
        for k in range(count)
    )
    head = f"func.func @main(%t: {type_}, %x0: f32, %i: index, %j: index) -> f32"
    report = report_of(f"{head} {{\n{steps}return %x{count} : f32\n}}", arena=True)
    page = visit(report.to_html())
    assert text(page, ".tally").endswith(f" {len(report.entries[0].arenas[0].buffers):,} buffers")
    assert page.locator(".copies td:first-child").count() == count
    page.locator(".copies a").last.evaluate("link => link.click()")
    page.evaluate("new Promise((x) => requestAnimationFrame(() => requestAnimationFrame(x)))")
    assert is_in_sight(page, "#source [aria-selected]", "#source")


def test_the_page_needs_no_other_file_and_every_link_has_its_target():
    page = report_of(LAYERS, arena=True).to_html()
    assert not re.search(r'src=|url\(|@import|href="[^#]', page)
    assert set(re.findall(r'href="#(\w*)"', page)) <= set(re.findall('id="(.*?)"', page))


def test_a_notebook_gets_the_boxes_without_a_script(visit):
    fragment = report_of(CONFLICT, arena=True)._repr_html_()
    assert "<script" not in fragment
    page = visit(fragment)
    upper, lower = sorted((x.bounding_box() for x in page.locator("rect").all()), key=middle)
    assert upper["height"] == pytest.approx(lower["height"], abs=0.1)
    assert abs(upper["y"] - lower["y"]) == pytest.approx(upper["height"], abs=1)
    assert "memref<4xf32>, 16 bytes, steps " in text(page, "rect")


def test_a_deep_graph_of_calls_that_branch_has_a_page_of_modest_size():
    t, depth = "tensor<4xf32>", 1100
    text = "".join(
        f"""func.func {"private" * bool(k)} @f{k}(%t: {t}) -> {t} {{
          %own = arith.addf %t, %t : {t}
          %a = call @f{k + 1}(%own) : ({t}) -> {t}
          %b = call @f{k + 1}(%a) : ({t}) -> {t}
          %r = arith.addf %b, %own : {t}
          return %r : {t} }}"""
        for k in range(depth)
    )
    text += f"func.func private @f{depth}({t}) -> {t}"
    report = bufferize.run(support.parse(text))
    assert str(report.stats.allocations).startswith("about 2,000,000,000,000,000,0")
    assert len(report.to_html()) < 10_000 * depth
    whole, shallow = (report.live_at_peak(report.entries[0], calls) for calls in (None, 2))
    assert len(shallow) < 10 < depth < len(whole)
    assert sum(x.bytes.value for x in whole) == sum(x.bytes.value for x in shallow)
