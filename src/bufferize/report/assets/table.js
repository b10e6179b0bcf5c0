// The buffers of one picture, sorted and searched. Only one page of rows exists at a time. The
// focus stays on the table and never enters a row, so it is not lost when the rows change.

const PAGE_ROWS = 100;

const COLUMNS = [
  { name: "Bytes", look: "number", order: -1,
    key: (box) => box.bytes, text: (box) => box.hedge + grouped(box.bytes) },
  { name: "Type", look: "type", key: (box) => box.type, text: (box) => box.type },
  { name: "First used by", look: "op optional", key: (box) => box.op, text: (box) => box.op },
  { name: "Line", look: "number",
    key: (box) => box.line?.index ?? Infinity, text: (box) => box.line?.shortPlace ?? "" },
  { name: "From step", look: "number optional",
    key: (box) => box.first, text: (box) => grouped(box.first) },
  { name: "Lifetime", look: "number", order: -1,
    key: (box) => box.steps, text: (box) => grouped(box.steps) },
  { name: "Offset", look: "number optional", isOffset: true,
    key: (box) => box.bottom, text: (box) => grouped(box.bottom) },
];

// All that a search can find a box by.
function wordsOf(box) {
  const sizes = `${box.bytes} ${grouped(box.bytes)} ${shortSize(box.bytes)}`;
  const kinds = `${box.kind === "copy" ? "copy" : ""} ${box.isAtPeak ? "peak" : ""}`;
  return ` ${box.type} ${box.op} ${box.place} ${sizes} ${kinds} `.toLowerCase();
}

// A number has to match a whole number, so that line 12 is not found in a size of 512.
function testFor(word) {
  if (!/^[\d,.]+$/.test(word)) return (words) => words.includes(word);
  return (words) => words.includes(` ${word} `) || words.includes(`:${word} `);
}

let tableCount = 0;

class BufferTable {
  chosen = null;
  marked = [];
  page = 0;

  constructor(root, picture, onChoose, onSearch) {
    this.boxes = picture.boxes;
    this.columns = COLUMNS.filter((column) => picture.hasOffsets || !column.isOffset);
    this.element = root.querySelector(".buffers table");
    this.search = root.querySelector("input");
    this.tally = root.querySelector(".tally");
    this.pager = root.querySelector(".pager");
    this.chosenId = `chosen-row${tableCount++}`;
    this.headers = new Map(this.columns.map((column) => [column, this.#header(column)]));
    this.element.tHead.rows[0].append(...this.headers.values());
    this.rows = [...this.boxes];
    this.#sortBy(this.columns[0]);

    this.search.addEventListener("input", () => onSearch(this.#filter()));
    this.element.tBodies[0].addEventListener("click", (event) => {
      onChoose(this.rows[this.page * PAGE_ROWS + event.target.closest("tr").sectionRowIndex]);
    });
    const move = (distance) => {
      if (!this.rows.length) return;
      onChoose(itemAfter(this.rows, this.rows.indexOf(this.chosen), distance));
    };
    const enter = () => {
      this.element.focus();
      if (!this.rows.includes(this.chosen)) move(0);
    };
    onKeys(this.element, listKeys(move));
    onKeys(this.search, { Enter: enter, ArrowDown: enter });
    const [previous, next] = this.pager.children;
    previous.addEventListener("click", () => this.#showPage(this.page - 1));
    next.addEventListener("click", () => this.#showPage(this.page + 1));
  }

  // Shows the row of the chosen buffer, or else the page that is asked for.
  draw(otherwise = this.page) {
    const index = this.rows.indexOf(this.chosen);
    this.#showPage(index < 0 ? otherwise : Math.floor(index / PAGE_ROWS));
  }

  #header(column) {
    const button = html("button", {}, column.name);
    button.addEventListener("click", () => this.#sortBy(column));
    return html("th", { class: column.look }, button);
  }

  #sortBy(column) {
    this.order = column === this.sortedBy ? -this.order : column.order ?? 1;
    this.sortedBy = column;
    for (const header of this.headers.values()) header.removeAttribute("aria-sort");
    this.headers.get(column).ariaSort = this.order > 0 ? "ascending" : "descending";
    this.#sort();
  }

  // The new order starts at its top, since that is what one sorts to see.
  #sort() {
    const { key } = this.sortedBy;
    this.rows.sort((a, b) => this.order * ((key(a) > key(b)) - (key(a) < key(b))));
    this.#showPage(0, false);
    this.element.parentElement.scrollTop = 0;
  }

  // Gives the boxes that have every word of the search, or null if there is no search.
  #filter() {
    const tests = this.search.value.toLowerCase().split(/\s+/).filter(Boolean).map(testFor);
    this.rows = this.boxes.filter((box) => tests.every((test) => test((box.words ??= wordsOf(box)))));
    this.#sort();
    return tests.length ? new Set(this.rows) : null;
  }

  #showPage(page, scrollsToChosen = true) {
    const { rows, element } = this, pages = Math.ceil(rows.length / PAGE_ROWS);
    const before = this.page, marked = new Set(this.marked);
    this.page = clamp(page, 0, pages - 1);
    const start = this.page * PAGE_ROWS, shown = rows.slice(start, start + PAGE_ROWS);
    element.tBodies[0].replaceChildren(...shown.map((box) => this.#row(box, marked.has(box))));

    const range = pages > 1 ? `${grouped(start + 1)} to ${grouped(start + shown.length)} of ` : "";
    const found = rows.length < this.boxes.length ? `${grouped(rows.length)} found among ` : "";
    this.tally.textContent = range + found + counted(this.boxes.length, "buffer");
    this.pager.hidden = pages <= 1;

    if (this.page !== before) element.parentElement.scrollTop = 0;
    const row = document.getElementById(this.chosenId);
    element.ariaActiveDescendantElement = row;
    if (row && scrollsToChosen) this.#scrollTo(row);
  }

  #row(box, isMarked) {
    const cells = this.columns.map((column) => html("td", { class: column.look }, column.text(box)));
    const state = box === this.chosen ? { id: this.chosenId, "aria-selected": true } : {};
    return html("tr", { class: `${box.kind}${isMarked ? " marked" : ""}`, ...state }, ...cells);
  }

  // `scrollIntoView` would move the page too, and with it the picture.
  #scrollTo(row) {
    const frame = this.element.parentElement;
    const most = row.offsetTop - this.element.tHead.offsetHeight;
    const least = row.offsetTop + row.offsetHeight - frame.clientHeight;
    frame.scrollTop = clamp(frame.scrollTop, least, most);
  }
}
