// Builds elements and words. Whatever comes from the program goes in as text, never as markup.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const NUMBERS = new Intl.NumberFormat("en-US");

const grouped = (number) => NUMBERS.format(number);
const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
const clamp = (number, least, most) => Math.max(least, Math.min(number, most));
const unitOf = (bytes) => clamp(Math.floor(Math.log2(bytes) / 10), 0, UNITS.length - 1);

function shortSize(bytes) {
  const unit = unitOf(bytes);
  return `${Number((bytes / 1024 ** unit).toPrecision(4))} ${UNITS[unit]}`;
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);

const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// `actions` is keyed by the names of keys, as in "ArrowUp", "Shift+ArrowUp" or "z".
function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    if (event.target !== element || event.ctrlKey || event.metaKey || event.altKey) return;
    const { key } = event;
    const name = key.length === 1 ? key.toLowerCase() : (event.shiftKey ? "Shift+" : "") + key;
    if (!Object.hasOwn(actions, name)) return;
    event.preventDefault();
    actions[name]();
  });
}

// The keys that move through a list. `move` takes a distance, and stops at the ends.
const listKeys = (move) => ({
  ArrowUp: () => move(-1),
  ArrowDown: () => move(1),
  PageUp: () => move(-10),
  PageDown: () => move(10),
  Home: () => move(-Infinity),
  End: () => move(Infinity),
});

// From an index of -1, which stands for no item, any step but that to the end finds the first.
function itemAfter(items, index, distance) {
  const target = index < 0 && distance < Infinity ? 0 : index + distance;
  return items[clamp(target, 0, items.length - 1)];
}
