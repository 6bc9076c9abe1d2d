// Elements and numbers, written as macros.html and formats.py write them. Text only ever becomes a text node.
// A child is an element or a string. One that is false, empty or 0 comes from a condition, and is left out.
function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (value) made.setAttribute(name, value);
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

const format = (options) => new Intl.NumberFormat("en-US", options).format;
const whole = format({ maximumFractionDigits: 0 });
const threeFigures = format({ minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
const sevenFigures = format({ maximumSignificantDigits: 7 });
const twoDecimals = format({ minimumFractionDigits: 2, maximumFractionDigits: 2, signDisplay: "negative" });
const withSign = format({ minimumFractionDigits: 2, maximumFractionDigits: 2, signDisplay: "exceptZero" });
const signed = (value) => withSign(value).replace("-", "−");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
const isExtreme = (value) => value && !(Math.abs(value) >= 1e-4 && Math.abs(value) < 1e12);
const total = (values) => values.reduce((sum, value) => sum + value, 0);

function amount(value) {
  if (Number.isNaN(value)) return "–";
  if (isExtreme(value)) return value.toExponential(2);
  return Math.abs(value) >= 99.95 || Number.isInteger(value) ? whole(value || 0) : threeFigures(value);
}

function percent(fraction) {
  if (Number.isNaN(fraction)) return "–";
  if (fraction > 0 && fraction < 0.005) return "<1%";
  return fraction >= 0.995 && fraction < 1 ? ">99%" : `${whole(100 * fraction)}%`;
}

// Two values that are to be compared, with enough decimals that rounding does not make up their difference.
function apart(first, second, areFractions) {
  const [scale, unit, write] = areFractions ? [100, "%", percent] : [1, "", amount];
  const gap = scale * Math.abs(first - second);
  const usual = areFractions ? 0 : Math.max(0, 2 - Math.floor(Math.log10(Math.max(Math.abs(first), Math.abs(second)))));
  const count = Math.min(Math.ceil(-Math.log10(gap)), usual + 2, 20);
  if (!(gap > 0 && count > usual)) return [write(first), write(second)];
  return [first, second].map((value) => format({ minimumFractionDigits: count, maximumFractionDigits: count })(scale * value) + unit);
}

// A cell of the user's table, with the digits that it came with.
function actual(value, isBinary) {
  if (Number.isNaN(value)) return "missing";
  if (isBinary) return value ? "yes" : "no";
  return isExtreme(value) ? value.toExponential(2) : sevenFigures(value);
}

const bar = (fraction, kind) =>
  element("span", { class: `bar ${kind}` }, element("span", { style: `width: ${(100 * (fraction || 0)).toFixed(1)}%` }));
const note = (...children) => element("p", { class: "muted" }, children);
const cell = (kind, ...children) => element("td", { class: kind }, children);
const line = (...cells) => element("tr", {}, cells);

// `columns` holds each one's class and heading.
function table(kind, columns, lines) {
  const header = columns.map(([own, ...heading]) => element("th", { class: own, scope: "col" }, heading));
  return element("table", { class: `lines ${kind}` }, element("thead", {}, line(header)), element("tbody", {}, lines));
}

// The inverse of `packing.pack`.
async function unpack(packed) {
  const columns = Object.entries(packed).map(async ([name, [type, text]]) => {
    const binary = atob(text);
    const bytes = new Uint8Array(binary.length);
    for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
    const data = new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
    return [name, type === "json" ? await data.json() : new globalThis[`${type}Array`](await data.arrayBuffer())];
  });
  return Object.fromEntries(await Promise.all(columns));
}
