// The lists of the side panel. Each is a function from the program that is shown to its contents:
//
//   caption   what it lists             entries   each with a `key`, a `row` and a `subject` to open
//   preface   what comes before them    lit       what stays bright in the picture, if not all

function twoLines(title, aside, ...below) {
  const name = span("title", title);
  name.title = name.textContent; // it may be cut off
  return [span("line", name, span("aside", aside)), span("below", below)];
}

/** "u, f → r", and the arrays' size. */
function operandsOf(op) {
  const arrays = named(op.arrays);
  const sizes = unique(arrays.map(gridOf)).join(" and ");
  if (!op.kernel) return sizes;
  const those = (kind) =>
    listed(unique(named(op.arrays.filter((_, at) => op.footprints[at][kind])).map((a) => a.name)));
  return dotted(`${those("read")} → ${those("write")}`.trim(), sizes);
}

function opSummary(op) {
  const caller = op.site?.callers[0];
  const from = caller && `from ${placeFrom(op.site, caller)}`;
  return dotted(operandsOf(op), op.side === "device" && "device", times(op.count), from);
}

const opRow = (op) => twoLines(op.label, placeOf(op.site), opSummary(op));

const opEntry = (op) => ({ key: op, subject: { ops: [op] }, row: () => opRow(op) });

const arrayEntry = (array) => ({
  key: array,
  subject: { arrays: [array] },
  row: () =>
    twoLines(
      array.label,
      "array",
      dotted(array.layout, bytes(array.bytes), array.sides.join(" and ")),
    ),
});

const remarkEntry = (remark) => ({
  key: remark,
  kind: `remark ${remark.severity}`,
  subject: { ops: remark.ops, remark },
  row: () => twoLines(headingOf(remark), placeOf(remark.site), remark.message),
});

const headingOf = ({ severity, code }) =>
  `${severity === "change" ? "optimiser" : severity}: ${code}`;

/** For ops of one kind: "upload u, v". */
function nameOfAll(ops) {
  const [{ label }] = ops;
  if (ops.every((op) => op.label === label)) return label;
  const names = unique(named(ops.flatMap((op) => op.arrays)).map((array) => array.name));
  return `${label.split(" ")[0]} ${listed(names)}`;
}

function rankEntry(rank) {
  const share = rank.seconds / totalSeconds;
  const each = `${number(rank.calls)} × ${duration(rank.seconds / rank.calls)}`;
  return {
    key: rank,
    subject: { ops: rank.ops },
    row: () =>
      twoLines(
        [span("share", percent(share)), nameOfAll(rank.ops)],
        placeOf(rank.ops[0].site),
        html("span", { class: "meter", style: `--share: ${share}` }),
        dotted(each, ...ratesOf(rank)),
      ),
  };
}

const ratesOf = ({ moved, cells, seconds }) => [
  moved && seconds && scaled(moved / seconds / 1e9, ["GB/s"]),
  cells && seconds && scaled(cells / seconds / 1e6, ["million cells/s", "billion cells/s"]),
];

const notice = (words) => words && html("p", { class: "notice" }, words);

function severitiesOf(findings) {
  const groups = grouped(findings, (finding) => finding.severity);
  return groups.map((same) => counted(same.length, same[0].severity)).join(", ");
}

function totalsTable(rows) {
  const cells = (tag, texts) => texts.map((each) => html(tag, {}, each));
  return html(
    "table",
    { class: "totals" },
    html("tr", {}, cells("th", ["", "recorded", "optimised"])),
    rows.map((row) =>
      html("tr", { class: row[1] === row[2] ? null : "changed" }, cells("td", row)),
    ),
  );
}

const NOTHING_TO_OPTIMISE = "The optimiser finds nothing to remove or to move.";

const TABS = {
  findings: () => ({
    caption: severitiesOf(data.findings) || (data.refused.findings ? "Not checked" : "No findings"),
    preface: notice(
      data.refused.findings ?? (!data.findings.length && "The checks found nothing."),
    ),
    entries: data.findings.map(remarkEntry),
  }),
  time: () => ({
    caption: totalSeconds ? `${duration(totalSeconds)} in the recorded calls` : "Not timed",
    preface: totalSeconds
      ? notice(
          recorded.ops.some(isSimulated) &&
            "The device was simulated, so its times are not a GPU's.",
        )
      : notice("The trace holds no measured times."),
    entries: data.ranking.map(rankEntry),
  }),
  arrays: () => ({
    caption: counted(named(data.arrays).length, "array"),
    entries: named(data.arrays).map(arrayEntry),
  }),
  changes: () => ({
    caption: `${counted(data.changes.length, "change")} by the optimiser`,
    preface: optimised
      ? totalsTable(data.totals)
      : notice(data.refused.optimised ?? NOTHING_TO_OPTIMISE),
    entries: data.changes.map(remarkEntry),
  }),
};

function searchList(query) {
  const list = (program) => {
    const { arrays, ops, meant } = found(query, program);
    const entries = [...arrays.map(arrayEntry), ...ops.map(opEntry)];
    const path = pathOf(meant, program);
    return {
      caption: `${counted(entries.length, "result")} for “${query}”`,
      preface: notice(
        !entries.length && "No kernel, array, function or line of the script matches.",
      ),
      entries,
      lit: { ops: [...ops, ...path.ops], names: path.names },
    };
  };
  return Object.assign(list, { query });
}

function pathList(arrays) {
  const list = (program) => {
    const lit = pathOf(arrays, program);
    return { caption: `Path of ${titleOf(arrays)}`, entries: lit.ops.map(opEntry), lit };
  };
  return Object.assign(list, { arrays });
}

const titleOf = (arrays) =>
  arrays.length === 1 ? arrays[0].label : listed(unique(arrays.map((array) => array.name)));
