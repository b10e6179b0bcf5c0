// The pane of source lines. It is one stop of the Tab key, and knows the buffers of each line.
class SourcePane {
  chosen = null;

  constructor(element) {
    this.element = element;
    this.lines = [];
    const files = element.querySelectorAll("[data-file]");
    for (const file of files) {
      for (const row of file.querySelectorAll("[role=option]")) {
        const number = row.firstChild.textContent, place = `${file.dataset.file}:${number}`;
        const shortPlace = files.length > 1 ? place : number;
        this.lines.push({ row, place, shortPlace, index: this.lines.length, boxes: [] });
      }
    }
    this.byAnchor = new Map(this.lines.map((line) => [line.row.id, line]));
  }

  after(distance) { return itemAfter(this.lines, this.chosen?.index ?? -1, distance); }

  choose(line) {
    if (line === this.chosen) return;
    this.chosen?.row.removeAttribute("aria-selected");
    this.chosen = line;
    this.element.ariaActiveDescendantElement = line?.row ?? null;
    line?.row.setAttribute("aria-selected", true);
  }

  reveal() {
    if (!this.chosen) return;
    const { row } = this.chosen, section = row.parentElement;
    // Sections are laid out only when they come into view, which would move the line away again.
    for (const near of [section.previousElementSibling, section, section.nextElementSibling]) {
      near?.classList.add("laid-out");
    }
    const pane = this.element.getBoundingClientRect(), { top, bottom } = row.getBoundingClientRect();
    if (top < pane.top || bottom > pane.bottom) {
      this.element.scrollTop += top - pane.top - clamp(pane.height - (bottom - top), 0, pane.height) / 3;
    }
  }
}
