// Ties the pictures, their tables and the source together: they show one buffer and one line.

// From what `_for_script` in page.py gives.
function readPicture(root, source) {
  const { rows, ...picture } = JSON.parse(root.firstChild.textContent);
  picture.root = root;
  picture.boxes = rows.map(([bytes, hedge, first, last, bottom, kind, type, op, anchor, inside]) => {
    const line = source.byAnchor.get(anchor) ?? null;
    const box = {
      picture, bytes, hedge, first, last, bottom, kind, type, op, line, inside,
      top: bottom + bytes,
      steps: last + 1 - first,
      place: line?.place ?? "",
      isAtPeak: first <= picture.peakStep && picture.peakStep <= last,
    };
    line?.boxes.push(box);
    return box;
  });
  return picture;
}

class Page {
  box = null;
  explorers = new Map(); // By picture. One is built when its function is first unfolded.
  cameFrom = null; // What had the focus before the source pane.

  constructor() {
    const source = (this.source = new SourcePane(document.getElementById("source")));
    for (const root of document.querySelectorAll(".explorer")) {
      const picture = readPicture(root, source), fold = root.closest("details");
      fold.addEventListener("toggle", () => this.#explorerOf(picture));
      if (fold.open) this.#explorerOf(picture);
    }
    source.element.addEventListener("click", (event) => {
      const line = source.byAnchor.get(event.target.closest("p")?.id);
      // The click that ends a selection of text chooses nothing.
      if (line && getSelection().isCollapsed) this.#browseTo(line);
    });
    onKeys(source.element, {
      ...listKeys((distance) => source.lines.length && this.#browseTo(source.after(distance))),
      ArrowLeft: () => this.#nextOfLine(-1),
      ArrowRight: () => this.#nextOfLine(1),
      Enter: () => this.#leaveSource(),
      Escape: () => (this.cameFrom?.isConnected ? this.cameFrom.focus() : this.#leaveSource()),
    });
    document.querySelector("main").addEventListener("click", (event) => {
      const link = event.target.closest("a");
      if (!link) return;
      event.preventDefault();
      this.#follow(link.hash);
    });
    addEventListener("hashchange", () => this.#follow(location.hash));
    this.#follow(location.hash);
  }

  chooseBox(box) { this.#choose(box, box?.line ?? null); }

  enterSource() {
    this.cameFrom = document.activeElement;
    this.source.element.focus();
    this.source.reveal();
  }

  #choose(box, line) {
    this.box = box;
    this.source.choose(line);
    this.source.reveal();
    for (const explorer of this.explorers.values()) explorer.show(box, line);
  }

  #chooseLine(line) {
    this.#choose(this.box?.line === line ? this.box : line.boxes[0] ?? null, line);
  }

  #explorerOf(picture) {
    if (!this.explorers.has(picture)) {
      this.explorers.set(picture, new Explorer(picture, this));
      this.explorers.get(picture).show(this.box, this.source.chosen);
    }
    return this.explorers.get(picture);
  }

  // Brings the picture of the chosen buffer into view, and gives its plot.
  #revealBox() {
    const { picture } = this.box;
    picture.root.closest("details").open = true;
    const { plot, readout } = this.#explorerOf(picture);
    plot.draw();
    for (const part of [readout, plot.element]) part.scrollIntoView({ block: "nearest" });
    return plot.element;
  }

  #browseTo(line) {
    this.#chooseLine(line);
    if (this.box) this.#revealBox();
  }

  #nextOfLine(distance) {
    const boxes = this.source.chosen?.boxes ?? [];
    if (!boxes.length) return;
    this.chooseBox(boxes.at((boxes.indexOf(this.box) + distance) % boxes.length));
    this.#revealBox();
  }

  // To the line's buffer, or else to the copy or the message that cites the line.
  #leaveSource() {
    if (this.box) return this.#revealBox().focus();
    const citation = document.querySelector(`main a[href="#${this.source.chosen?.row.id}"]`);
    citation?.closest("details")?.setAttribute("open", "");
    citation?.focus();
  }

  // A link to a line leaves the page where it is: the user is reading there.
  #follow(hash) {
    const line = this.source.byAnchor.get(hash.slice(1));
    const fold = document.getElementById(hash.slice(1));
    if (line) {
      this.enterSource();
      this.#chooseLine(line);
    } else if (fold?.matches("details")) {
      fold.open = true;
      fold.scrollIntoView();
      fold.querySelector("summary").focus();
    }
  }
}

new Page();
