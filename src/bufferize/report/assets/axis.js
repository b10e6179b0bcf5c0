// The stretch of time, or of bytes, that a plot shows.
class Axis {
  constructor(length, leastSpan) {
    this.length = length;
    this.leastSpan = Math.min(leastSpan, length);
    this.show(0, length);
  }

  get end() { return this.start + this.span; }
  get middle() { return this.start + this.span / 2; }
  get isWhole() { return this.span >= this.length; }

  share(value) { return (value - this.start) / this.span; }
  value(share) { return this.start + share * this.span; }
  meets(low, high) { return low < this.end && high > this.start; }

  // Puts `value` at that share of the view, as nearly as the ends allow.
  show(value, span, share = 0) {
    this.span = clamp(span, this.leastSpan, this.length);
    this.start = clamp(value - share * this.span, 0, this.length - this.span);
  }

  move(share) { this.show(this.value(share), this.span); }

  zoomAt(value, factor) { this.show(value, this.span / factor, this.share(value)); }

  // Centres the stretch. Of one that is longer than the view, it keeps the part that is in sight.
  zoomAround(low, high, factor) {
    const span = clamp(this.span / factor, this.leastSpan, this.length);
    const slack = Math.max(high - low - span, 0) / 2, centre = (low + high) / 2;
    this.show(clamp(this.middle, centre - slack, centre + slack), span, 0.5);
  }

  reveal(low, high) {
    if (low < this.start || high > this.end) this.zoomAround(low, high, 1);
  }

  // Leaves room on both sides, for the neighbours.
  fit(low, high) { this.show((low + high) / 2, 4 * (high - low), 0.5); }

  // The multiples of `spacing` in the view.
  ticks(spacing) {
    const first = Math.ceil(this.start / spacing), last = Math.floor(this.end / spacing);
    return Array.from({ length: last - first + 1 }, (_, k) => (first + k) * spacing);
  }
}
