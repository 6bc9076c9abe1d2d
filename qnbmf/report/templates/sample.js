// One sample. `own` is its record from details.py, and each view appears if the record has what it needs.
const FOLDED_CELLS = 40;
const FOLDED_GROUNDS = 12;
const FOLDED_PARTS = 6;
const OTHER_TERMS = { brightness: "Overall brightness", bias: "Starting point, before any evidence" };

function partLink(part) {
  const href = document.getElementById(`part-${part}`) ? `#part-${part}` : `?part=${part}#samples`;
  return element("a", { class: "chip", href }, `Part ${part}`);
}

function partTile(part, ...caption) {
  const picture = document.querySelector(`#part-${part} img.tile`)?.cloneNode();
  return element("figure", {}, picture, element("figcaption", {}, partLink(part), caption));
}

// Show the `view` of the first `count` cells, with a button for the others.
function folded(cells, count, view) {
  const box = element("div", { tabindex: "-1" }, view(cells.slice(0, count)));
  if (cells.length > count) {
    const button = box.appendChild(element("button", { type: "button" }, `Show ${whole(cells.length - count)} more`));
    button.onclick = () => {
      box.replaceChildren(...view(cells));
      box.focus({ preventScroll: true });
    };
  }
  return box;
}

function partsView(parts, wanted) {
  const heading = element("h4", {}, `It has ${parts.length ? counted(parts.length, "part") : "no part"}`);
  if (!report.titles.length) return [heading, element("div", { class: "used tiles" }, parts.map((part) => partTile(part)))];
  const view = (some) => [element("div", { class: "used" }, some.map((part) => element("div", {}, partLink(part), " ", report.titles[part])))];
  return [heading, folded(parts.toSorted((first, second) => (second === wanted) - (first === wanted)), 2 * FOLDED_PARTS, view)];
}

// Say how a sample's error compares with the others'. Their mean would mislead, since a few large errors drive it.
function fitView(error) {
  const errors = listing.unexplained.toSorted();
  const median = (errors[(errors.length - 1) >> 1] + errors[errors.length >> 1]) / 2;
  const [better, worse] = [(other) => other < error, (other) => other > error].map((test) => errors.filter(test).length / errors.length);
  const verdict = better >= 0.9 ? "An unusually poor fit." : worse >= 0.9 ? "An unusually close fit." : "A typical fit.";
  const figures = `Its parts leave ${percent(error)} unexplained, and the median is ${percent(median)}.`;
  const place = better > worse ? `${percent(better)} of the ${report.noun}s fit better.` : `${percent(worse)} of the ${report.noun}s fit worse.`;
  return element("p", { class: "fit" }, element("b", {}, verdict), ` ${figures} ${place}`);
}

function cellsView(own) {
  const longest = Math.max(...own.cells.flatMap(({ value, sum, unit }) => [Math.abs(value || 0) / unit, Math.abs(sum) / unit]));
  const columns = [["name", report.feature], ["wide"], ["number", element("i", { class: "key grey" }), "Actual"], ["number", element("i", { class: "key" }), "Reconstruction"]];
  const view = (cells) => {
    const lines = cells.map(({ name, value, sum, unit, binary }) =>
      line(
        cell("name", name),
        cell("wide", bar(Math.abs(value) / unit / longest, "grey thin"), bar(Math.abs(sum) / unit / longest, "thin")),
        cell("number", actual(value, binary)),
        cell("number", binary ? twoDecimals(sum) : amount(sum)),
      ),
    );
    const filled = cells.filter(({ value }) => value).length;
    return [
      table("stacked cells", columns, lines),
      note(
        cells.length < report.features &&
          `These are ${whole(cells.length)} of ${counted(report.features, "feature")}: ${filled < own.filled ? `${whole(filled)} of` : "all of"} ` +
            `its ${whole(own.filled)} nonzero ones${filled < cells.length ? ", then those to which its parts add most" : ""}. `,
        cells.some(({ binary }) => binary) && "In a reconstruction, 1 stands for yes and 0 for no. ",
        cells.some(({ value }) => Number.isNaN(value)) && "filled.csv has the estimates of missing values. ",
        "Each bar is scaled to its own column.",
      ),
    ];
  };
  const resized = `This ${report.noun} is so large that it was divided by ${amount(own.size)} before the fit. ` +
    `So compare the reconstruction with its values divided by ${amount(own.size)}.`;
  return [own.size !== 1 && element("p", { class: "caution" }, resized), folded(own.cells, report.features <= 60 ? 60 : FOLDED_CELLS, view)];
}

// The predicted class and its rival. The later of the two is orange, so of two classes each always has one colour.
function sidesOf(own) {
  const labels = [own.classes[0][0], own.rival];
  return labels.map((label) => ({ label, name: report.classes[label], colour: label === Math.max(...labels) ? "orange" : "blue" }));
}

const coloured = ({ colour }, text) => element("b", { class: colour }, text);

function probabilitiesView(own, sides) {
  const lines = own.classes.map(([label, probability]) => {
    const colour = sides.find((side) => side.label === label)?.colour ?? "grey";
    return line(cell("name", report.classes[label]), cell("wide", bar(probability, colour)), cell("number", percent(probability)));
  });
  const count = report.classes.length;
  return [
    table("probabilities", [["name", "Class"], ["wide"], ["number", "Probability"]], lines),
    lines.length < count && note(`These are ${lines.length} of ${whole(count)} classes: the likeliest, and the true one.`),
  ];
}

function whyView([predicted, rival]) {
  const [first, second] = [predicted, rival].map((side) => () => coloured(side, side.name));
  return [
    element("h4", { class: "why" }, "Why ", first(), " rather than ", second()),
    element("p", {}, "Evidence above zero counts for ", first(), ", and below zero for ", second(), "."),
  ];
}

// The end of a decision's table. The `rest` is taken from the rounded amounts, so that what the reader sees adds up.
function balance(own, shown, rest, span) {
  const entry = (kind, label, value) =>
    element("tr", { class: kind }, element("td", { colspan: span, class: "label" }, label), cell("number", signed(value)));
  const hundredths = (value) => Math.round(100 * value);
  const terms = Object.keys(OTHER_TERMS).filter((name) => hundredths(own[name]));
  const left = hundredths(own.margin) - total([...shown, ...terms.map((name) => own[name])].map(hundredths));
  return [
    (rest || left) && entry("rest", rest || "Rounding", left / 100),
    terms.map((name) => entry(name, OTHER_TERMS[name], hundredths(own[name]) / 100)),
    entry("margin chosen", "Total", hundredths(own.margin) / 100),
  ];
}

function oddsText(own, [predicted, rival]) {
  const odds = Math.exp(own.margin);
  const times = odds < 1e6 ? amount(odds) : "over a million";
  return `The total is the natural logarithm of the odds: the model rates “${predicted.name}” as ${times} times as likely as “${rival.name}”. `;
}

function groundsView(own, sides) {
  const longest = Math.abs(own.cells[0].weight);
  const means = sides.map(({ name }) => ["number", `Mean of ${name}`]);
  const columns = [["name", report.feature], ["number", "Value"], ...means, ["wide"], ["number", "Evidence"]];
  const view = (cells) => {
    const lines = [...cells].sort((first, second) => second.weight - first.weight).map((ground) =>
      line(
        cell("name", ground.name),
        cell("number", actual(ground.value, ground.binary)),
        apart(ground.mean, ground.rival_mean, ground.binary).map((mean) => cell("number muted", mean)),
        cell("wide", bar(Math.abs(ground.weight) / longest, sides[ground.weight > 0 ? 0 : 1].colour)),
        cell("number", signed(ground.weight)),
      ),
    );
    const others = report.features - cells.length;
    return [
      table("stacked grounds", columns, [lines, balance(own, cells.map(({ weight }) => weight), others && `The other ${counted(others, "feature")}`, 5)]),
      note(oddsText(own, sides), `The means are those of all ${report.noun}s of each true class.`),
    ];
  };
  return folded(own.cells, FOLDED_GROUNDS, view);
}

// `overlay` is a mask or a map of evidence, to be stretched over the picture.
function picture(source, overlay, kind, ...caption) {
  const layers = element("span", { class: `layers ${kind}` }, element("img", { src: source, alt: `The ${report.noun}` }), overlay);
  return element("figure", {}, layers, element("figcaption", {}, caption));
}

// A photo with one part marked. `bits` are those of photos.py, and the layer is that of `pictures.mask_layer`.
function maskedPicture(own, bits, ...caption) {
  const [[height, width], bytes] = [own.grid, atob(bits)];
  const layer = new ImageData(width, height);
  for (let index = 0; index < width * height; index++) {
    layer.data[4 * index + 3] = (bytes.charCodeAt(index >> 3) >> (7 - (index & 7))) & 1 ? 0 : 255;
  }
  const canvas = element("canvas", { width, height });
  canvas.getContext("2d").putImageData(layer, 0, 0);
  return picture(own.picture, canvas, "masked", caption);
}

function maskKey() {
  return element("p", { class: "legend muted" }, [...document.getElementById("mask-key").cloneNode(true).childNodes]);
}

function picturesView(own, sides) {
  const key = sides?.map((side) => [coloured(side, capitalized(side.colour)), ` counts for ${side.name}. `]);
  return element(
    "div",
    { class: "pictures large" },
    picture(own.picture, null, "", `The ${report.noun}`),
    own.reconstruction && picture(own.reconstruction, null, "", "Its reconstruction from its parts"),
    own.evidence && picture(own.picture, element("img", { src: own.evidence, alt: "" }), "faded", "Where the evidence lies. ", key),
  );
}

// The parts that weigh most on a decision. A fold's part is only like one of the saved model, which the photo may lack.
function contributionsView(sample, own, sides) {
  const shown = own.contributions.map(([, value]) => Math.round(100 * value) / 100);
  const figures = own.contributions.map(([part, value, mask], index) => {
    const side = sides[value > 0 ? 0 : 1];
    const caption = element("div", { class: "weight" }, coloured(side, `${signed(shown[index])}, for ${side.name}`));
    if (!mask) return partTile(part, caption);
    return maskedPicture(own, mask, own.is_fold && "Like ", sample.parts.includes(part) ? partLink(part) : `part ${part}`, caption);
  });
  const these = line(cell("label", `The ${counted(shown.length, "part")} above`), cell("number", signed(total(shown))));
  return [
    own.masks && maskKey(),
    element("div", { class: `contributions ${own.masks ? "pictures" : "tiles"}` }, figures),
    element("table", { class: "lines sum" }, these, balance(own, shown, "All other parts", 1)),
    note(
      oddsText(own, sides),
      own.is_fold && "To keep the test fair, a separate model decided, which was trained without this photo. Its parts are named after the most similar ones of the saved model.",
    ),
  ];
}

// All parts of an image whose patches have codes: the `wanted` one first, then those that cover most.
function coverageView(sample, own, wanted) {
  const parts = sample.parts.toSorted((first, second) => (second === wanted) - (first === wanted) || sample.area(second) - sample.area(first));
  const figure = (part) => {
    const caption = element("div", { class: "area" }, `covers ${percent(sample.area(part))}`);
    return own?.masks ? maskedPicture(own, own.masks[part], partLink(part), caption) : partTile(part, caption);
  };
  const view = (some) => [element("div", { class: `used ${own?.masks ? "pictures" : "tiles"}` }, some.map(figure))];
  const order = parts[0] === wanted ? `part ${wanted} first` : "largest first";
  return [
    element("h4", {}, parts.length ? `Its ${counted(parts.length, "part")}, ${order}` : "It has no part"),
    own?.masks && maskKey(),
    folded(parts, FOLDED_PARTS, view),
  ];
}

function answerView(sample) {
  const [label, predicted] = [report.classes[sample.label], report.classes[sample.predicted]];
  if (predicted === undefined) return label !== undefined && element("p", {}, "Its class is ", element("b", {}, label), ".");
  const isWrong = label !== predicted;
  return element(
    "p",
    { class: "answer" },
    "The model says ",
    element("b", {}, predicted),
    `, with a probability of ${percent(sample.probability)}. `,
    label !== undefined && element("b", { class: isWrong && "wrong" }, isWrong ? `✗ Its true class is ${label}. ` : "✓ Correct. "),
    sample.held_out ? `This ${report.noun} was held out of training.` : `This ${report.noun} was not held out of training, so it is no fair test.`,
  );
}

// `wanted` is the part by which the list is filtered, if any. The reader came for that, so the parts then go first.
function sampleView(sample, own, wanted) {
  const sides = own?.classes && sidesOf(own);
  const parts = report.fractions ? coverageView(sample, own, wanted) : partsView(sample.parts, wanted);
  const decision = sides && [whyView(sides), own.contributions ? contributionsView(sample, own, sides) : groundsView(own, sides)];
  const absent = `This page has room for the details of ${whole(report.detailed)} of ${counted(report.count, report.noun)}, and not of this one. ${report.elsewhere}`;
  return [
    element("h3", {}, `${capitalized(report.noun)} ${sample.id}`),
    answerView(sample),
    "unexplained" in sample && fitView(sample.unexplained),
    own?.picture && picturesView(own, sides),
    sides && probabilitiesView(own, sides),
    sample.parts.includes(wanted) ? [parts, decision] : [decision, parts],
    own?.cells && !sides && cellsView(own),
    !own && element("p", { class: "caution" }, absent),
  ];
}
