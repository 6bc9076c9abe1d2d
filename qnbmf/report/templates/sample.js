// One sample. `own` is its record from details.py, and each view appears if the record has what it needs.
const FOLDED_CELLS = 40;
const FOLDED_GROUNDS = 12;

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

function partsView(parts) {
  const heading = element("h4", {}, `It has ${parts.length ? counted(parts.length, "part") : "no part"}`);
  if (!report.titles.length) return [heading, element("div", { class: "used tiles" }, parts.map((part) => partTile(part)))];
  return [heading, element("div", { class: "used" }, parts.map((part) => element("div", {}, partLink(part), " ", report.titles[part])))];
}

function cellsView(own) {
  const longest = Math.max(...own.cells.flatMap(({ value, sum, unit }) => [Math.abs(value || 0) / unit, Math.abs(sum) / unit]));
  const sum = report.multiplies ? "Reconstruction" : `Sum of its parts${report.has_offset ? " and the offset" : ""}`;
  const columns = [["name", report.feature], ["wide"], ["number", element("i", { class: "key grey" }), "Actual"], ["number", element("i", { class: "key" }), sum]];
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
          `${whole(cells.length)} of ${counted(report.features, "feature")}: ${filled < own.filled ? `${whole(filled)} of` : "all of"} ` +
            `its ${whole(own.filled)} nonzero ones${filled < cells.length ? ", then those to which its parts add most" : ""}. `,
        cells.some(({ binary }) => binary) && "For a yes-or-no feature, yes counts as 1 and no as 0. ",
        cells.some(({ value }) => Number.isNaN(value)) && "The guesses for missing cells are in filled.csv. ",
        "Bars allow for the scale of each column.",
      ),
    ];
  };
  const resized = `It is ${amount(own.size)} times the size at which it was fitted, so its parts describe its mix. ` +
    `Compare the reconstruction with its values divided by ${amount(own.size)}.`;
  return [own.size !== 1 && element("p", { class: "caution" }, resized), folded(own.cells, report.features <= 60 ? 60 : FOLDED_CELLS, view)];
}

function probabilitiesView(own) {
  const lines = own.classes.map(([label, probability], index) =>
    line(cell("name", report.classes[label]), cell("wide", bar(probability, index ? "grey" : "")), cell("number", percent(probability))),
  );
  const count = report.classes.length;
  return [
    table("probabilities", [["name", "Class"], ["wide"], ["number", "Probability"]], lines),
    lines.length < count && note(`${lines.length} of ${whole(count)} classes: the likeliest, with the true one.`),
  ];
}

function whyHeading(predicted, rival) {
  return element("h4", {}, "Why ", element("span", { class: "for" }, predicted), " rather than ", element("span", { class: "against" }, rival));
}

// The end of a decision's table: what the lines above leave of the margin, the bias if there is one, and the margin.
function balance(own, shown, rest, span) {
  const entry = (kind, label, value) =>
    element("tr", { class: kind }, element("td", { colspan: span, class: "label" }, label), cell("number", signed(value)));
  return [
    rest && entry("rest", rest, own.margin - (own.bias ?? 0) - total(shown)),
    "bias" in own && entry("bias", "The bias between the two classes", own.bias),
    entry("margin chosen", "The margin: the logarithm of the ratio of their probabilities", own.margin),
  ];
}

function groundsView(own, predicted, rival) {
  const longest = Math.abs(own.cells[0].weight);
  const columns = [["name", report.feature], ["number", "Value"], ["number", `Mean of ${predicted}`], ["number", `Mean of ${rival}`], ["wide"], ["number", "Weight"]];
  const view = (cells) => {
    const lines = [...cells].sort((first, second) => second.weight - first.weight).map((ground) =>
      line(
        cell("name", ground.name),
        cell("number", actual(ground.value, ground.binary)),
        [ground.mean, ground.rival_mean].map((mean) => cell("number muted", (ground.binary ? percent : amount)(mean))),
        cell("wide", bar(Math.abs(ground.weight) / longest, ground.weight > 0 ? "orange" : "")),
        cell("number", signed(ground.weight), element("small", {}, `${signed(ground.by_parts)} by parts`)),
      ),
    );
    const others = report.features - cells.length;
    return [
      table("stacked grounds", columns, [lines, balance(own, cells.map(({ weight }) => weight), others && `The other ${counted(others, "feature")}`, 5)]),
      note(
        others > 0 && `${whole(cells.length)} of ${counted(report.features, "feature")}: those that weigh most. `,
        `Orange speaks for ${predicted}, and blue for ${rival}. A weight is the feature’s trend plus what it says by parts, `,
        `where it favours the class whose parts reconstruct it more closely. The means are over all ${whole(report.count)} ${report.noun}s.`,
      ),
    ];
  };
  const parts = (name, own) => element("p", { class: "used" }, `Of class ${name} it takes `, own.length ? own.map((part) => [partLink(part), " "]) : "no part.");
  return [folded(own.cells, FOLDED_GROUNDS, view), parts(predicted, own.parts), parts(rival, own.rival_parts)];
}

// `overlay` is a mask or a map of evidence, to be stretched over the picture.
function picture(source, overlay, kind, ...caption) {
  const images = [element("img", { src: source, alt: `The ${report.noun}` }), overlay && element("img", { src: overlay, alt: "" })];
  return element("figure", {}, element("span", { class: `layers ${kind}` }, images), element("figcaption", {}, caption));
}

function picturesView(own, predicted, rival) {
  return element(
    "div",
    { class: "pictures large" },
    picture(own.picture, null, "", `The ${report.noun}`),
    own.reconstruction && picture(own.reconstruction, null, "", "Its reconstruction from its parts"),
    own.evidence && picture(own.picture, own.evidence, "faded", `Orange: for ${predicted}. Blue: for ${rival}. Its strongest spot has full colour.`),
  );
}

// The parts that weigh most on a decision, or without one those that cover most of a photo.
function contributionsView(own, predicted, rival) {
  const isDecision = "margin" in own;
  const figures = own.contributions.map(([part, value, mask]) => {
    const side = element("b", { class: value > 0 ? "for" : "against" }, `${signed(value)}, for ${value > 0 ? predicted : rival}`);
    const caption = element("div", { class: "weight" }, isDecision ? side : `covers ${percent(value)}`);
    return mask ? picture(own.picture, mask, "", own.is_fold && "Like ", partLink(part), caption) : partTile(part, caption);
  });
  const shown = own.contributions.map(([, value]) => value);
  const these = line(cell("label", `These ${whole(shown.length)} of ${counted(report.parts, "part")}`), cell("number", signed(total(shown))));
  return [
    element("div", { class: `contributions ${own.contributions[0]?.[2] ? "pictures" : "tiles"}` }, figures),
    isDecision && element("table", { class: "lines" }, these, balance(own, shown, "Everything else", 1)),
    own.is_fold && note("The model of the fold that left it out decided. Its parts are named after the closest ones of the saved model."),
  ];
}

function sampleView(sample, own) {
  const [predicted, rival] = [own?.classes?.[0][0] ?? sample.predicted, own?.rival].map((label) => report.classes[label]);
  const label = report.classes[sample.label];
  const isWrong = label !== undefined && label !== predicted;
  const covering = own?.contributions && !("margin" in own);
  const absent = `This page has the details of ${whole(report.detailed)} of ${counted(report.count, report.noun)}, and not of this one. ${report.elsewhere}`;
  return [
    element("h3", {}, `${capitalized(report.noun)} ${sample.id}`),
    predicted === undefined
      ? label !== undefined && element("p", {}, "Its class is ", element("b", {}, label), ".")
      : element(
          "p",
          { class: "answer" },
          "Predicted class ",
          element("b", {}, predicted),
          `, with a probability of ${percent(sample.probability)}. `,
          label !== undefined && element("b", { class: isWrong && "wrong" }, isWrong ? `✗ Its true class is ${label}. ` : "✓ Correct. "),
          sample.held_out ? "It was held out." : "It was not held out, so this is no test.",
        ),
    "unexplained" in sample &&
      element("p", { class: "fit" }, "Unexplained: ", element("b", {}, percent(sample.unexplained)), `, against ${percent(report.unexplained)} on average.`),
    own?.picture && picturesView(own, predicted, rival),
    own?.classes && probabilitiesView(own),
    rival !== undefined && whyHeading(predicted, rival),
    covering && element("h4", {}, `${own.contributions.length} of its ${counted(sample.parts.length, "part")}: those that cover most`),
    own?.contributions && contributionsView(own, predicted, rival),
    !report.fractions && rival === undefined && partsView(sample.parts),
    own?.cells && (rival === undefined ? cellsView(own) : groundsView({ ...own, parts: sample.parts }, predicted, rival)),
    !own && element("p", { class: "caution" }, absent),
  ];
}
