// Draws the boxes that are in view, in pixels: SVG's own transforms lack the precision to show
// 16 bytes a gigabyte up. Boxes that look alike share one path, so that there may be very many.

const HEADROOM = 1.1;
const LEAST_STEPS = 4, LEAST_BYTES = 8;
// In pixels.
const BOTTOM_MARGIN = 34, RIGHT_MARGIN = 8, CHARACTER = 6.5, TEXT_LINE = 14;
const TICK_GAP = 32;
const LEAST_EDGED = 3; // A smaller box would be all edge.
const LEAST_MARK = 8;
const REACH = 4; // A pointer that is this near to a box points at it.

const pathOf = ({ x, y, width, height }) =>
  `M${x.toFixed(1)} ${y.toFixed(1)}h${width.toFixed(1)}v${height.toFixed(1)}h${-width.toFixed(1)}z`;

function enlarged({ x, y, width, height }, least) {
  const [dx, dy] = [width, height].map((size) => Math.max(least - size, 0));
  return { x: x - dx / 2, y: y - dy / 2, width: width + dx, height: height + dy };
}

class Plot {
  chosen = null;
  marked = []; // The boxes of the chosen line.
  shown = []; // Those in view, each with its rectangle.
  matches = null; // The boxes that a search has found, as a set. The others are dimmed.

  constructor(element, picture, onChoose) {
    this.element = element;
    this.picture = picture;
    this.tip = element.querySelector(".tip");
    this.time = new Axis(picture.live.length, LEAST_STEPS);
    this.bytes = new Axis(picture.top * HEADROOM, LEAST_BYTES);
    this.left = CHARACTER * `${grouped(picture.top)} B`.length + 14;
    new ResizeObserver(() => this.draw()).observe(element);
    this.#followPointer(onChoose);
  }

  get width() { return this.element.clientWidth - this.left - RIGHT_MARGIN; }
  get height() { return this.element.clientHeight - BOTTOM_MARGIN; }

  // Around the chosen box, or else the peak, unless the user has moved away from that.
  zoom(inTime, inBytes) {
    const { chosen, time, bytes, picture: { peakStep, live } } = this;
    if (chosen) {
      time.zoomAround(chosen.first, chosen.last + 1, inTime);
      bytes.zoomAround(chosen.bottom, chosen.top, inBytes);
    } else {
      const inView = (axis, value) => (axis.meets(value, value) ? value : axis.middle);
      time.zoomAt(inView(time, peakStep + 0.5), inTime);
      bytes.zoomAt(inView(bytes, live[peakStep]), inBytes);
    }
    this.draw();
  }

  move(inTime, inBytes) {
    this.time.move(inTime);
    this.bytes.move(inBytes);
    this.draw();
  }

  showWhole() { this.zoom(0, 0); }

  showPeak() {
    this.time.show(this.picture.peakStep + 0.5, Math.min(this.time.span, this.width / 16), 0.5);
    this.bytes.show(0, Infinity);
    this.draw();
  }

  showChosen() {
    if (!this.chosen) return;
    this.time.fit(this.chosen.first, this.chosen.last + 1);
    this.bytes.fit(this.chosen.bottom, this.chosen.top);
    this.draw();
  }

  reveal(box) {
    this.time.reveal(box.first, box.last + 1);
    this.bytes.reveal(box.bottom, box.top);
  }

  draw() {
    const { width, height } = this;
    if (width <= 0 || height <= 0) return;
    this.size = { width, height }; // Asking the element for each box would be slow.
    this.tip.hidden = true;
    this.element.classList.toggle("zoomed", !(this.time.isWhole && this.bytes.isWhole));
    this.shown = this.picture.boxes
      .filter((box) => this.#isInView(box))
      .map((box) => ({ box, ...this.#rectangle(box) }));
    const layers = [
      this.#bands(), this.#boxes(), this.#outline(), this.#labels(), this.#marks(), this.#peak(),
    ];
    const area = svg("svg", { class: "area", width, height }, ...layers.flat());
    const origin = { transform: `translate(${this.left})` };
    const whole = svg("g", origin, ...this.#byteAxis(), ...this.#timeAxis(), area);
    this.element.querySelector("svg").replaceChildren(whole);
  }

  #x(step) { return this.time.share(step) * this.size.width; }
  #y(bytes) { return (1 - this.bytes.share(bytes)) * this.size.height; }

  #isInView(box) {
    return this.time.meets(box.first, box.last + 1) && this.bytes.meets(box.bottom, box.top);
  }

  // Cut off just outside the view, and never less than a pixel.
  #rectangle(box) {
    const { width, height } = this.size, outside = LEAST_EDGED;
    const x = Math.max(this.#x(box.first), -outside), y = Math.max(this.#y(box.top), -outside);
    const right = Math.min(this.#x(box.last + 1), width + outside);
    const bottom = Math.min(this.#y(box.bottom), height + outside);
    return enlarged({ x, y, width: right - x, height: bottom - y }, 1);
  }

  #boxes() {
    const paths = new Map();
    for (const shown of this.shown) {
      const isDim = this.matches && !this.matches.has(shown.box);
      const isTiny = Math.min(shown.width, shown.height) < LEAST_EDGED;
      const look = `box ${shown.box.kind}${isDim ? " dim" : ""}${isTiny ? " tiny" : ""}`;
      paths.set(look, (paths.get(look) ?? "") + pathOf(shown));
    }
    // By name, a tiny box comes after the large ones of its kind, which could hide it.
    return [...paths.keys()].sort().map((look) => svg("path", { class: look, d: paths.get(look) }));
  }

  #labels() {
    return this.shown.flatMap(({ box, x, y, width, height }) => {
      if (height < TEXT_LINE || (this.matches && !this.matches.has(box))) return [];
      const at = { class: `label ${box.kind}`, x: Math.max(x, 0) + 4 };
      return [box.op, box.type, shortSize(box.bytes)]
        .filter((text) => CHARACTER * text.length + 8 < width)
        .slice(0, Math.floor(height / TEXT_LINE))
        .map((text, k) => svg("text", { ...at, y: Math.max(y, 0) + TEXT_LINE * (k + 0.8) }, text));
    });
  }

  // The bytes live at each step.
  #outline() {
    const { live } = this.picture, first = Math.floor(this.time.start);
    const y = (step) => clamp(this.#y(live[step]), -1, this.size.height + 1).toFixed(1);
    let d = `M-1 ${y(first)}`;
    for (let step = first + 1; step < Math.min(this.time.end, live.length); step++) {
      if (live[step] !== live[step - 1]) d += `H${this.#x(step).toFixed(1)}V${y(step)}`;
    }
    const isDense = LEAST_EDGED * this.shown.length > this.size.width;
    return svg("path", { class: `outline${isDense ? " dense" : ""}`, d: `${d}H${this.size.width}` });
  }

  #peak() {
    const { live, peakStep, peakName } = this.picture, { width, height } = this.size;
    const x = clamp(this.#x(peakStep + 0.5), -2, width + 2);
    const y = clamp(this.#y(live[peakStep]), -2, height + 2);
    const [before, after] = [x < 0 ? "\u2190 " : "", x > width ? " \u2192" : ""];
    const text = `${before}${peakName}: ${shortSize(live[peakStep])}${after}`;
    const room = 1.2 * CHARACTER * text.length;
    const at = x + room < width ? { x: x + 6 } : { x: Math.max(x - 6, room), "text-anchor": "end" };
    return [
      svg("line", { class: "peak-step", x1: x, x2: x, y2: height }),
      svg("line", { class: "peak-bytes", x2: width, y1: y, y2: y }),
      svg("text", { class: "peak-name", ...at, y: 13 }, text),
    ];
  }

  // They lead from the chosen box to both axes.
  #bands() {
    if (!this.chosen || !this.#isInView(this.chosen)) return [];
    const band = { class: "band", ...enlarged(this.#rectangle(this.chosen), 2) };
    return [
      svg("rect", { ...band, y: 0, height: this.size.height }),
      svg("rect", { ...band, x: 0, width: this.size.width }),
    ];
  }

  #marks() {
    const { chosen } = this;
    const others = this.marked.filter((box) => box !== chosen && this.#isInView(box));
    const d = others.map((box) => pathOf(enlarged(this.#rectangle(box), LEAST_MARK))).join("");
    const marked = svg("path", { class: "marked", d });
    if (!chosen || !this.#isInView(chosen)) return [marked];
    const ring = enlarged(this.#rectangle(chosen), LEAST_MARK);
    return [marked, svg("rect", { class: "halo", ...ring }), svg("rect", { class: "chosen", ...ring })];
  }

  // Ticks lie a power of two apart, and are counted in a unit that tells them apart.
  #byteAxis() {
    const least = (this.bytes.span * TICK_GAP) / this.size.height;
    const spacing = 2 ** Math.max(Math.ceil(Math.log2(least)), 0), unit = unitOf(spacing);
    return this.bytes.ticks(spacing).flatMap((bytes) => {
      const y = this.#y(bytes), text = `${grouped(bytes / 1024 ** unit)} ${UNITS[unit]}`;
      return [
        svg("line", { class: "grid", x1: -3, x2: this.size.width, y1: y, y2: y }),
        svg("text", { class: "byte-tick", x: -6, y: Math.max(y + 4, 10) }, text),
      ];
    });
  }

  #timeAxis() {
    const { width, height } = this.size;
    const room = CHARACTER * grouped(Math.ceil(this.time.end)).length + TICK_GAP;
    const least = Math.max((this.time.span * room) / width, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const spacing = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
    const ticks = this.time.ticks(spacing).flatMap((step) => {
      const x = this.#x(step + 0.5);
      return x > width - RIGHT_MARGIN ? [] : [
        svg("line", { class: "tick", x1: x, x2: x, y1: height, y2: height + 4 }),
        svg("text", { class: "time-tick", x, y: height + 16 }, grouped(step)),
      ];
    });
    const name = { class: "axis-name", x: width / 2, y: height + BOTTOM_MARGIN - 4 };
    return [...ticks, svg("text", name, "time, in steps of the program")];
  }

  #position(event) {
    const { x, y } = this.element.getBoundingClientRect();
    return [event.clientX - x - this.left, event.clientY - y];
  }

  #boxAt(event) {
    const [px, py] = this.#position(event);
    let found = null, nearest = REACH;
    for (const { box, x, y, width, height } of this.shown) {
      const distance = Math.hypot(px - clamp(px, x, x + width), py - clamp(py, y, y + height));
      if (distance < nearest || (distance === 0 && box.bytes < found.bytes)) {
        [found, nearest] = [box, distance];
      }
    }
    return found;
  }

  #showTip(event) {
    const { tip } = this, box = this.#boxAt(event);
    tip.hidden = !box;
    if (!box) return;
    tip.textContent = `${box.type}, ${shortSize(box.bytes)}\n${box.op} ${box.place}`;
    const [x, y] = this.#position(event), room = this.element.clientWidth - tip.offsetWidth;
    tip.style.translate = `${clamp(this.left + x + 12, 0, room)}px ${y + 16}px`;
  }

  #followPointer(onChoose) {
    const on = (type, listener) => this.element.addEventListener(type, listener);
    let held = null, wasDragged = false;
    on("pointerdown", (event) => {
      if (event.button !== 0) return;
      [held, wasDragged] = [this.#position(event), false];
      this.element.setPointerCapture(event.pointerId);
    });
    on("lostpointercapture", () => (held = null));
    on("pointerleave", () => (this.tip.hidden = true));
    on("pointermove", (event) => {
      if (!held) return this.#showTip(event);
      const [x, y] = this.#position(event), dx = x - held[0], dy = y - held[1];
      if (!wasDragged && Math.hypot(dx, dy) < REACH) return;
      [held, wasDragged] = [[x, y], true];
      this.move(-dx / this.width, dy / this.height);
    });
    on("click", (event) => wasDragged || onChoose(this.#boxAt(event)));
    on("dblclick", () => this.showChosen());
    on("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return; // A pinch comes with the control key too.
      event.preventDefault();
      const [x, y] = this.#position(event), factor = 2 ** clamp(-event.deltaY / 100, -1, 1);
      this.time.zoomAt(this.time.value(x / this.width), factor);
      this.bytes.zoomAt(this.bytes.value(1 - y / this.height), factor);
      this.draw();
    });
  }
}
