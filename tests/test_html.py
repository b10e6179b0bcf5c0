"""The page and the notebook's picture, in headless Chromium where that is installed."""

import html
import json
import re
import shutil
import subprocess

import pytest
import support
from command import CONFLICT

import bufferize

_BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
_PROBE = """<script>
addEventListener("load", async () => {{
  const all = (selector) => [...document.querySelectorAll(selector)];
  const one = (selector) => document.querySelector(selector);
  const navigation = () => new Promise((done) => addEventListener("hashchange", done));
  const answer = await (async () => {{ {} }})();
  document.body.textContent = "ANSWER" + JSON.stringify(answer) + "END";
}});
</script>"""


def report_of(program, name="in.mlir", **options):
    return bufferize.run(support.parse(program), **options).with_input(program, name)


@pytest.fixture
def ask(tmp_path):
    """Opens a page, and gives what the body of a JavaScript function returns there."""
    if _BROWSER is None:
        pytest.skip("Chromium is not installed")

    def in_browser(page, script):
        path = tmp_path / "page.html"
        path.write_text(page + _PROBE.format(script), encoding="utf-8")
        flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --window-size=1300,900 --virtual-time-budget=5000 --dump-dom"
        command = [_BROWSER, *flags.split(), f"--user-data-dir={tmp_path}/profile", path.as_uri()]
        done = subprocess.run(command, capture_output=True, text=True, timeout=200, check=True)
        return json.loads(html.unescape(re.search("ANSWER(.*)END", done.stdout)[1]))

    return in_browser


def test_boxes_are_drawn_to_scale_and_lead_to_their_lines(ask):
    script = """
      const boxes = all(".plot rect").map((box) => box.getBoundingClientRect().toJSON());
      const peak = one(".plot .peak").getBoundingClientRect().x;
      const copy = all(".plot rect").find((box) => box.textContent.includes("memref.copy"));
      copy.dispatchEvent(new PointerEvent("pointerover", {bubbles: true}));
      copy.dispatchEvent(new MouseEvent("click", {bubbles: true}));
      await navigation();
      const before = one(".plot").clientWidth, zoom = one("input");
      zoom.value = 2;
      zoom.dispatchEvent(new Event("input"));
      return {boxes, peak, line: one(":target").textContent, told: one("output").textContent,
              chosen: all(".chosen").length, zoom: one(".plot").clientWidth / before,
              copies: one(".copies").textContent};"""
    seen = ask(report_of(CONFLICT, arena=True).to_html(), script)
    upper, lower = sorted(seen["boxes"], key=lambda box: box["top"])
    assert upper["height"] == pytest.approx(lower["height"], abs=0.1)
    assert upper["height"] > 100
    assert upper["bottom"] == pytest.approx(lower["top"], abs=1)
    assert all(box["left"] < seen["peak"] < box["right"] for box in seen["boxes"])
    assert seen["line"].startswith("4  %new = tensor.insert")
    assert re.search("16 bytes, from in.mlir:4:10, at offset (0|16)$", seen["told"])
    assert (seen["chosen"], round(seen["zoom"])) == (1, 4)
    assert "its old contents are still read here" in seen["copies"]


def test_every_name_stays_text(ask):
    markup = "</title></script><img src=x onerror=alert(1)>'{{7*7}}"
    program = CONFLICT.replace("@main", f'@"{markup}"').replace(
        "[%c1] : tensor<4xf32>", f'[%c1] : tensor<4xf32> loc("{markup}.py":1:1)'
    )
    report = report_of(
        program.replace("%y : tensor<4xf32>", f"%y : tensor<4xf32> // {markup}"), markup
    )
    script = """return {images: all("img").length, scripts: all("script").length,
      texts: [document.title, ...["h1", "h2", "aside", ".copies"].map((x) => one(x).textContent)]};"""
    seen = ask(report.to_html(markup) + report._repr_html_(), script)
    assert (seen["images"], seen["scripts"]) == (0, 2)
    assert all(markup in text for text in seen["texts"])


def test_a_page_of_20000_ops_has_every_box_and_copy(ask):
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
    script = """
      all(".copies a").at(-1).click();
      await navigation();
      const top = one(":target").getBoundingClientRect().top;
      return [all(".plot rect").length, all(".copies td:first-child").length,
              0 <= top && top < innerHeight];"""
    boxes = len(report.entries[0].arenas[0].buffers)
    assert ask(report.to_html(), script) == [boxes, count, True]


def test_the_page_needs_no_other_file():
    page = report_of(CONFLICT).to_html()
    assert not re.search(r'src=|url\(|@import|href="[^#]', page)
    assert set(re.findall('href="#(.*?)"', page)) == set(re.findall('id="(.*?)"', page))


def test_a_notebook_gets_the_same_boxes_without_a_script():
    report = report_of(CONFLICT)
    boxes = [re.findall("<rect.*?</rect>", x) for x in (report._repr_html_(), report.to_html())]
    assert len(boxes[0]) == 2
    assert boxes[0] == boxes[1]
    assert "<script" not in report._repr_html_()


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
