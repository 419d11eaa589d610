// What the side panel says of the selected op, array or remark.
//
// `on` has the handlers `subject`, which selects, and `arrays` and `onPath`, which follow arrays.

function heading(title, subtitle) {
  return [html("h2", {}, title), html("p", { class: "faint" }, subtitle)];
}

function titled(title, content, kind) {
  const body = html("div", { class: kind }, content);
  return body.hasChildNodes() && html("section", {}, html("h3", {}, title), body);
}

function definitions(entries) {
  const known = Object.entries(entries).filter(([, value]) => value);
  return html(
    "dl",
    {},
    known.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]),
  );
}

const chips = (arrays, on) =>
  arrays.map((array) => button("chip", () => on.arrays([array]), array.label));

const opRows = (ops, open) =>
  ops.length && new Rows(ops.map(opEntry), (entry) => open(entry.subject)).element;

/** `remark` is the one that led to the op, if any. `shown` is the program in the picture. */
function opDetails(op, remark, shown, on) {
  const { kernel } = op;
  const remarks = unique([remark, ...remarksOn(op)].filter(Boolean));
  const urgent = remarks.filter((each) => each === remark || isFault(each));
  const explained = (some) => some.map((each) => explanation(each, op, on));
  const share = shareOf([op]) && `${percent(shareOf([op]))} of the time`;
  const names = kernel && argumentsOf(op);
  return [
    heading(
      op.label,
      dotted(kernel ? `${op.side} kernel` : op.side, operandsOf(op), times(op.count), share),
    ),
    op.program !== shown && !op.counterparts.length && notice("The optimiser removes this op."),
    op.card.ops.length > 1 && chooser(op, on),
    op.site && sourceOf(op.site),
    explained(urgent),
    titled("Formula", kernel?.formula.length && formulaOf(op)),
    titled(
      "Stencil",
      kernel && stencilFigures(kernel.stencil, (field) => names.get(field) ?? field),
      "figures",
    ),
    explained(remarks.filter((each) => !urgent.includes(each))),
    titled("Figures", facts(op)),
    titled("Follow an array", chips(named(op.arrays), on), "chips"),
    titled(
      "Footprint",
      op.footprints.flatMap((footprint, at) =>
        footprintFigures(footprint, op.arrays[at], nameAmong(op.arrays, op.arrays[at])),
      ),
      "figures",
    ),
    titled("Reads values from", opRows(op.sources, on.subject)),
    titled("Its values are read by", opRows(op.readers, on.subject)),
  ];
}

/** For a card that stands for several ops, such as one kernel on grids of several sizes. */
function chooser(op, on) {
  const { ops } = op.card;
  const onchange = ({ target }) => {
    on.subject({ ops: [ops[target.selectedIndex]] });
    $("#details select").focus();
  };
  const option = (each) => {
    const fault = remarksOn(each).find((remark) => isFault(remark) && shows(each, remark));
    const words = dotted(fault?.severity, !each.kernel && each.label, opSummary(each));
    return html("option", { selected: each === op ? "" : null }, words);
  };
  const place = `${number(ops.indexOf(op) + 1)} of ${number(ops.length)} on this card`;
  return html("label", { class: "chooser" }, place, html("select", { onchange }, ops.map(option)));
}

function lineOf(site) {
  const inside = site.function && ` in ${site.function}`;
  return [
    html(
      "div",
      { class: "faint", title: site.file },
      placeOf(site),
      inside,
      site.via && `, through ${site.via}`,
    ),
    site.text && html("code", { class: "code" }, site.text),
  ];
}

/** The op's line, and on request those of its callers, innermost first. */
function sourceOf(site) {
  const { callers } = site;
  const oneFile = callers.every((each) => each.file === site.file);
  const place = (each) => (oneFile ? placeFrom(site, each) : placeOf(each));
  const brief = (each) => (each.function ? `${each.function} (${place(each)})` : place(each));
  const chain = grouped(callers, brief).map(
    (same) => brief(same[0]) + (same.length > 1 ? ` ×${same.length}` : ""),
  );
  const summary = html("summary", {}, `called from ${chain.join(" ← ")}`);
  return html(
    "div",
    { class: "source" },
    lineOf(site),
    callers.length &&
      html(
        "details",
        {},
        summary,
        callers.map((each) => lineOf(each)),
      ),
  );
}

/** With links to the ops that cause it and to those that show it, as seen from the op `here`. */
function explanation(remark, here, on) {
  const origins = here ? within(recorded, [here]) : [];
  const row = (words, op) =>
    twoLines(
      [span("faint", words, origins.includes(op) ? " an earlier call of " : " "), op.label],
      placeOf(op.site),
      op.site?.text ? html("code", {}, op.site.text) : opSummary(op),
    );
  const links = (words, ops) => {
    const entries = grouped(ops, (op) => op.card).map(([op]) => ({
      op,
      row: () => row(words, op),
    }));
    return new Rows(entries, ({ op }) => on.subject({ ops: [op], remark })).element;
  };
  const isCause = here && !shows(here, remark);
  const elsewhere = (op) => origins.every((origin) => origin.card !== op.card);
  return html(
    "div",
    { class: `explanation ${remark.severity}` },
    html("b", {}, isCause && "causes ", headingOf(remark)),
    html("div", {}, remark.message),
    isCause
      ? links("shows at", remark.ops)
      : [links("caused by", remark.causes), links("also at", remark.ops.filter(elsewhere))],
    remark.lines.map((line) => html("p", {}, line)),
  );
}

function facts(op) {
  const { count, seconds, kernel } = op;
  const each = (total, worded, count = op.count) =>
    worded(total / count) + (count > 1 ? ` each, ${worded(total)} in all` : "");
  const [bandwidth, updates] = ratesOf(op);
  return definitions({
    Runs: times(count),
    Cells: op.visits && number(op.visits),
    Bytes: op.bytes != null && each(op.bytes * count, bytes),
    Operations: kernel?.operations != null && `${number(kernel.operations)} per cell`,
    Time: seconds
      ? each(seconds, duration, op.timed)
      : op.bytes != null && op.program === recorded && "not measured",
    Bandwidth: bandwidth,
    Updates: updates,
    "Timed on": seconds && isSimulated(op) && "the simulated device, not a GPU",
    Ranks: op.peers,
    Scalars: op.scalars && listed(op.scalars, 8),
    Files: op.files && listed(op.files),
    Unseen: op.unseen,
  });
}

/** `path` is the ops to list, unless the list above has them. */
function arrayDetails(arrays, path, on) {
  const [array] = arrays;
  const partners = unique(arrays.flatMap((each) => each.partners)).filter(
    (each) => !arrays.includes(each),
  );
  const figures = {
    Layout: array.layout,
    Size: bytes(array.bytes),
    "Ghost layers": `${array.ghostLayers}`,
  };
  return [
    arrays.length === 1
      ? [
          heading(array.label, `array on the ${array.sides.join(" and the ")}`),
          definitions(figures),
        ]
      : [
          heading(titleOf(arrays), counted(arrays.length, "array")),
          titled("Follow only one", chips(arrays, on), "chips"),
        ],
    titled("Trades buffers with", chips(partners, on), "chips"),
    titled(
      "Its path through the program",
      path && opRows(path, (subject) => on.onPath(arrays, subject)),
    ),
  ];
}

function remarkDetails(remark, on) {
  return [
    heading(remark.code, remark.severity),
    remark.site && sourceOf(remark.site),
    explanation(remark, null, on),
  ];
}
