// The sample browser. The address's query is its whole state: the form's fields, the page of the list, and the sample.
const report = JSON.parse(document.getElementById("report-data").textContent);
const PAGE = 12;
const FOUND_FEATURES = 5;
const [form, list, detail] = ["sample-form", "sample-list", "sample"].map((id) => document.getElementById(id));
const fields = [...form.querySelectorAll("[name]")];
const chunks = new Map();
const [listing, features] = await Promise.all([unpack(report.listing), unpack(report.search ?? {})]);
const { ids } = listing;
const lowerIds = ids.map((id) => id.toLowerCase());
const codeWidth = listing.codes.length / ids.length;
let state = new URLSearchParams(location.search);
let turn = 0;

// 1 or 0; or, where parts cover fractions of an image, the steps of `listing.in_steps`.
function code(index, part) {
  if (report.fractions) return listing.codes[index * codeWidth + part];
  return (listing.codes[index * codeWidth + (part >> 3)] >> (7 - (part & 7))) & 1;
}

function sampleAt(index) {
  const columns = ["unexplained", "label", "predicted", "probability", "held_out"].filter((name) => name in listing);
  const parts = [...Array(report.parts).keys()].filter((part) => code(index, part));
  const area = (part) => covered(code(index, part));
  return { id: ids[index], parts, area, ...Object.fromEntries(columns.map((name) => [name, listing[name][index]])) };
}

// Return a sample's record, if the page has it. A chunk is unpacked when it is first needed.
async function recordAt(index) {
  const position = listing.position[index];
  if (position < 0) return null;
  const [number, row] = [Math.floor(position / report.chunk), position % report.chunk];
  if (!chunks.has(number)) chunks.set(number, Promise.all(report.chunks[number].map(unpack)));
  const [samples, cells, named] = await chunks.get(number);
  const at = (columns, own) => Object.fromEntries(Object.entries(columns).map(([name, values]) => [name, values[own]]));
  const own = { ...samples.records[row] };
  if (cells.feature) {
    const indices = Array.from({ length: own.cells }, (_, offset) => own.first_cell + offset);
    own.cells = indices.map((own) => ({ ...at(cells, own), ...at(named, cells.feature[own]) }));
  }
  return own;
}

// Return the indices of the samples that the form's fields ask for, in their order.
function matches({ find, part, set, label, predicted, order }) {
  const wanted = find.trim().toLowerCase();
  const ofClass = (column, name) => {
    const number = report.classes.indexOf(name);
    return name && ((index) => listing[column][index] === number);
  };
  const isIdle = (index) => !listing.codes.subarray(index * codeWidth, (index + 1) * codeWidth).some(Boolean);
  const sets = {
    "held-out": (index) => listing.held_out[index],
    mistakes: (index) => listing.held_out[index] && listing.label[index] !== listing.predicted[index],
    others: (index) => !listing.held_out[index],
  };
  const tests = [
    wanted && ((index) => lowerIds[index].includes(wanted)),
    part && (part === "none" ? isIdle : (index) => code(index, Number(part))),
    sets[set],
    ofClass("label", label),
    ofClass("predicted", predicted),
  ].filter(Boolean);
  const keys = {
    worst: (index) => -listing.unexplained[index],
    best: (index) => listing.unexplained[index],
    doubtful: (index) => listing.probability[index],
    sure: (index) => -listing.probability[index],
  };
  const key = keys[order] ?? (coveringPart(part) ? (index) => -code(index, Number(part)) : () => 0);
  const inexact = (index) => (ids[index] !== find.trim()) + (lowerIds[index] !== wanted);
  const found = [...ids.keys()].filter((index) => tests.every((test) => test(index)));
  return found.sort((first, second) => (wanted && inexact(first) - inexact(second)) || key(first) - key(second));
}

const coveringPart = (part) => report.fractions && part && part !== "none";
const covered = (steps) => Math.min(1, (steps - 0.5) / 200);

function address(changes) {
  const next = new URLSearchParams(state);
  for (const [name, value] of Object.entries(changes)) value ? next.set(name, value) : next.delete(name);
  return `?${next}#samples`;
}

// A bare number would be read as a count of parts.
function namedParts(parts) {
  if (!parts.length) return "none";
  if (parts.length > 6) return counted(parts.length, "part");
  return `${parts.length === 1 ? "Part" : "Parts"} ${parts.join(", ")}`;
}

function listView(rows, records, chosen, part) {
  const hasParts = !report.fractions && !listing.predicted;
  const columns = [
    ["name", "ID"],
    listing.label && ["name", "Class"],
    listing.predicted && ["name", "Predicted"],
    listing.predicted && ["number", "Probability"],
    hasParts && ["name", "Parts"],
    listing.unexplained && ["number", "Unexplained"],
    coveringPart(part) && ["number", "Covered"],
  ];
  const lines = rows.map((index, row) => {
    const sample = sampleAt(index);
    const thumbnail = records[row]?.picture && element("img", { src: records[row].picture, alt: "" });
    const link = element("a", { href: address({ sample: sample.id }), "aria-current": index === chosen && "true" }, thumbnail, element("span", {}, sample.id));
    const isWrong = listing.label && sample.label !== sample.predicted;
    return line(
      cell("name id", link),
      listing.label && cell("name", report.classes[sample.label]),
      listing.predicted && cell(`name ${isWrong ? "wrong" : ""}`, isWrong && "✗ ", report.classes[sample.predicted]),
      listing.predicted && cell("number", percent(sample.probability)),
      hasParts && cell("name", namedParts(sample.parts)),
      listing.unexplained && cell("number", percent(sample.unexplained)),
      coveringPart(part) && cell("number", percent(sample.area(Number(part)))),
    );
  });
  const room = (listing.label ? 10 : 20) - (report.pictures ? 5 : 0); // For an ID, in letters.
  const isCrowded = rows.some((index) => ids[index].length > room) || report.classes.some((name) => name.length > 10);
  return table(isCrowded ? "stacked" : "", columns.filter(Boolean), lines);
}

// The features whose names contain `text`, each with the parts that it describes best.
function featuresView(text) {
  const wanted = text.trim().toLowerCase();
  const names = wanted ? (features.name ?? []) : [];
  const found = [...names.keys()].filter((index) => names[index].toLowerCase().includes(wanted));
  found.sort((first, second) => names[first].length - names[second].length);
  const entries = found.slice(0, FOUND_FEATURES).map((index) => {
    const width = features.parts.length / names.length;
    const places = Array.from({ length: width }, (_, offset) => index * width + offset).filter((place) => features.parts[place] >= 0);
    const lines = places.map((place) => {
      const [part, [inside, outside]] = [features.parts[place], apart(features.inside[place], features.outside[place], features.binary[index])];
      const figures = features.binary[index] ? `${inside} of its ${report.noun}s have it` : `It averages ${inside} in its ${report.noun}s`;
      const others = outside === "–" ? "" : `, against ${outside} ${features.binary[index] ? "of" : "in"} the others`;
      return element("p", {}, partLink(part), " ", element("b", {}, report.titles[part]), element("br", {}), `${figures}${others}.`);
    });
    return [element("h4", {}, lines.length ? `The parts in which “${names[index]}” stands out` : `“${names[index]}” stands out in no part`), lines];
  });
  return [
    entries,
    found.length > FOUND_FEATURES && note(`These are ${FOUND_FEATURES} of ${whole(found.length)} features that match. Type more of the name.`),
    names.length && names.length < report.features && note(`The search covers the largest ${whole(names.length)} of ${whole(report.features)} features. parts.csv has all.`),
  ].flat(Infinity).filter(Boolean);
}

async function draw() {
  const own = ++turn;
  form.closest("section").setAttribute("aria-busy", "true");
  for (const field of fields) {
    const value = state.get(field.name) ?? "";
    const known = !field.options || [...field.options].some((option) => option.value === value);
    if (field.value !== value) field.value = known ? value : "";
  }
  const choice = Object.fromEntries(fields.map((field) => [field.name, field.value]));
  const found = matches(choice);
  const chosen = state.has("sample") ? ids.indexOf(state.get("sample")) : (found[0] ?? -1);
  const pages = Math.max(1, Math.ceil(found.length / PAGE));
  const page = Math.max(1, Math.min(pages, parseInt(state.get("page")) || Math.floor(found.indexOf(chosen) / PAGE) + 1));
  const rows = found.slice((page - 1) * PAGE, page * PAGE);
  const [record, ...records] = await Promise.all([chosen < 0 ? null : recordAt(chosen), ...(report.pictures ? rows.map(recordAt) : [])]);
  if (own !== turn) return;

  const range = `${whole((page - 1) * PAGE + 1)}–${whole((page - 1) * PAGE + rows.length)}`;
  const among = found.length < ids.length ? `, among ${whole(ids.length)}` : "";
  document.getElementById("sample-count").textContent =
    pages > 1 ? `${range} of ${counted(found.length, report.noun)}${among}` : `${whole(found.length)} of ${counted(ids.length, report.noun)}`;
  for (const button of document.querySelectorAll("[data-step]")) {
    const next = page + Number(button.dataset.step);
    button.setAttribute("aria-disabled", next < 1 || next > pages);
    button.onclick = () => next >= 1 && next <= pages && go(address({ page: next }));
  }
  document.getElementById("found-features").replaceChildren(...featuresView(choice.find));
  const focused = [...list.querySelectorAll("a")].indexOf(document.activeElement);
  list.replaceChildren(rows.length ? listView(rows, records, chosen, choice.part) : "");
  list.querySelectorAll("a")[focused]?.focus({ preventScroll: true });
  const id = state.has("sample") ? `the ID ${state.get("sample")}` : choice.find && `“${choice.find}” in its ID`;
  const lack = `No ${report.noun} on this page ${id ? `has ${id}` : "matches"}.`;
  const view = chosen < 0 ? note(lack, ids.length < report.count && ` ${report.elsewhere}`) : sampleView(sampleAt(chosen), record, parseInt(choice.part));
  detail.replaceChildren(element("div", {}, view));
  form.closest("section").setAttribute("aria-busy", "false");
}

function go(href, method = "pushState") {
  state = new URLSearchParams(href.slice(0, href.lastIndexOf("#")));
  const drawn = draw();
  if (["file:", "http:", "https:"].includes(location.protocol)) history[method](null, "", href); // A preview may have no address.
  return drawn;
}

// A new ID is looked for among all samples, whatever the other fields held.
form.addEventListener("input", ({ target }) => {
  const cleared = target.name === "find" ? Object.fromEntries(fields.map((field) => [field.name, ""])) : {};
  go(address({ ...cleared, [target.name]: target.value, page: "", sample: "" }), target.name === "find" ? "replaceState" : "pushState");
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  (document.querySelector("#found-features:not(:empty)") ?? detail).scrollIntoView({ block: "nearest" });
});
document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[href^='?']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const inList = list.contains(link);
  await go(link.getAttribute("href"));
  if (!inList) {
    form.focus({ preventScroll: true });
    (state.has("sample") ? detail : form.closest("section")).scrollIntoView();
  } else if (detail.offsetTop > list.offsetTop + list.offsetHeight) detail.scrollIntoView();
});
addEventListener("popstate", () => {
  const next = new URLSearchParams(location.search);
  if (`${next}` === `${state}`) return;
  state = next;
  draw();
});
// The browser scrolls while it loads the page, which then grows by the list and the sample. So scroll again.
if (document.readyState !== "complete") await new Promise((done) => addEventListener("load", done));
await draw();
(location.hash === "#samples" && state.has("sample") ? detail : document.getElementById(location.hash.slice(1)))?.scrollIntoView();
