// One picture with its tools, its readout and its table.

const ZOOM = 2, PAN = 0.2;

class Explorer {
  // `page` holds the choice, which all explorers and the source pane share.
  constructor(picture, page) {
    const { root } = picture, choose = (box) => page.chooseBox(box);
    root.replaceChildren(document.getElementById("explorer").content.cloneNode(true));
    this.picture = picture;
    this.readout = root.querySelector(".readout");
    this.chosenButton = root.querySelector("[data-action=chosen]");
    const plot = (this.plot = new Plot(root.querySelector(".plot"), picture, choose));
    const table = (this.table = new BufferTable(root, picture, choose, (matches) => {
      plot.matches = matches;
      plot.draw();
    }));

    const actions = {
      in: () => plot.zoom(ZOOM, ZOOM),
      out: () => plot.zoom(1 / ZOOM, 1 / ZOOM),
      timeIn: () => plot.zoom(ZOOM, 1),
      timeOut: () => plot.zoom(1 / ZOOM, 1),
      bytesIn: () => plot.zoom(1, ZOOM),
      bytesOut: () => plot.zoom(1, 1 / ZOOM),
      chosen: () => plot.showChosen(),
      peak: () => plot.showPeak(),
      whole: () => plot.showWhole(),
    };
    for (const button of root.querySelectorAll("[data-action]")) {
      button.addEventListener("click", actions[button.dataset.action]);
    }
    const shared = {
      "+": actions.in, "=": actions.in, "-": actions.out,
      z: actions.chosen, p: actions.peak, 0: actions.whole,
      "/": () => table.search.focus(),
      "Shift+ArrowLeft": () => plot.move(-PAN, 0),
      "Shift+ArrowRight": () => plot.move(PAN, 0),
      "Shift+ArrowUp": () => plot.move(0, PAN),
      "Shift+ArrowDown": () => plot.move(0, -PAN),
      Enter: () => page.enterSource(),
      Escape: () => choose(null),
    };
    onKeys(table.element, shared);
    table.element.tBodies[0].addEventListener("click", (event) => {
      if (event.detail === 2) actions.chosen(); // The first click has replaced the row.
    });
    onKeys(plot.element, {
      ...shared,
      ...listKeys((distance) => choose(this.#inTime(distance))),
      ArrowLeft: () => choose(this.#inTime(-1)),
      ArrowRight: () => choose(this.#inTime(1)),
      ArrowUp: () => choose(this.#inBytes(1)),
      ArrowDown: () => choose(this.#inBytes(-1)),
    });
  }

  show(box, line) {
    const { plot, table, picture } = this;
    const chosen = box?.picture === picture ? box : null;
    const marked = line?.boxes.filter((other) => other.picture === picture) ?? [];
    for (const view of [plot, table]) Object.assign(view, { chosen, marked });
    if (chosen) plot.reveal(chosen);
    plot.draw();
    table.draw();
    this.chosenButton.disabled = !chosen;
    this.readout.replaceChildren(...(chosen ? this.#describe(chosen) : [this.#invitation(line)]));
  }

  // The first key finds a box where the user is looking.
  #firstChoice() {
    const shown = this.plot.shown.map(({ box }) => box), atPeak = shown.filter((x) => x.isAtPeak);
    return atPeak[0] ?? shown[0] ?? this.picture.boxes[0];
  }

  #inTime(distance) {
    const { boxes } = this.picture, { chosen } = this.plot;
    if (!chosen && Number.isFinite(distance)) return this.#firstChoice();
    return itemAfter(boxes, boxes.indexOf(chosen), distance);
  }

  // The nearest box above or below the chosen one, of those that are live with it.
  #inBytes(direction) {
    const { chosen } = this.plot;
    if (!chosen) return this.#firstChoice();
    const gap = (box) => (direction > 0 ? box.bottom - chosen.top : chosen.bottom - box.top);
    const beside = this.picture.boxes.filter(
      (box) => box.first <= chosen.last && box.last >= chosen.first && gap(box) >= 0,
    );
    return beside.sort((a, b) => gap(a) - gap(b))[0] ?? chosen;
  }

  #invitation(line) {
    const text = line && !line.boxes.some((box) => box.picture === this.picture)
      ? `No buffer here is first used at ${line.place}.`
      : "Choose a box, a row or a source line, to see a buffer's size, lifetime and line.";
    return html("span", { class: "quiet" }, text);
  }

  #describe(box) {
    const { line } = box, short = box.bytes < 1024 ? "" : ` (${shortSize(box.bytes)})`;
    const offset = this.picture.hasOffsets ? ` at offset ${grouped(box.bottom)}` : "";
    const steps = `step ${grouped(box.first)} to ${grouped(box.last)}`;
    const parts = [
      html("code", {}, box.type),
      ": ",
      html("b", {}, box.hedge + counted(box.bytes, "byte")),
      `${short}${offset}. It lives from ${steps} (${counted(box.steps, "step")})`,
      `${box.isAtPeak ? ", and is live at the peak" : ""}. First used by ${box.op}`,
    ];
    if (line) parts.push(" at ", html("a", { href: `#${line.row.id}`, tabindex: -1 }, line.place));
    if (line?.boxes.length > 1) {
      parts.push(`, as buffer ${line.boxes.indexOf(box) + 1} of ${line.boxes.length} there`);
    }
    parts.push(". ");
    if (box.inside) parts.push(html("a", { href: `#${box.inside}` }, "Look inside"));
    return parts;
  }
}
