// The page's data, with objects in place of the numbers by which its parts refer to each other.

const data = JSON.parse($("#data").textContent);
const { recorded, optimised } = data;
const programs = [recorded, optimised].filter(Boolean);

const pick = (table, numbers = []) => numbers.map((index) => table[index]);

for (const site of data.sites) {
  const caller = data.sites[site.caller]; // it comes earlier in the table
  site.callers = caller ? [caller, ...caller.callers] : [];
}
for (const array of data.arrays) array.partners = pick(data.arrays, array.partners);

for (const program of programs) {
  const { ops, cards, links } = program;
  for (const card of cards) Object.assign(card, { ops: [], look: data.looks[card.look] });
  ops.forEach((op, index) =>
    Object.assign(op, {
      index,
      program,
      card: cards[op.card],
      site: data.sites[op.site],
      kernel: data.kernels[op.kernel],
      arrays: pick(data.arrays, op.arrays),
      footprints: pick(data.footprints, op.footprints),
      sources: pick(ops, op.sources),
      counterparts: pick(recorded.ops, op.origins),
      readers: [],
      remarks: [],
    }),
  );
  for (const op of ops) {
    op.card.ops.push(op);
    for (const source of op.sources) source.readers.push(op);
    if (program === optimised) for (const origin of op.counterparts) origin.counterparts.push(op);
  }
  for (const link of links) {
    Object.assign(link, { tail: cards[link.tail], head: cards[link.head] });
    for (const label of link.labels) label.arrays = pick(data.arrays, label.arrays);
  }
  // A card without ops stands for the arrays that go through it.
  for (const card of cards) card.arrays = unique(card.ops.flatMap((op) => op.arrays));
  for (const { tail, labels } of links.filter((link) => !link.tail.ops.length)) {
    tail.arrays = unique([...tail.arrays, ...labels.flatMap((label) => label.arrays)]);
  }
}

/** Findings and the optimiser's changes are both remarks on recorded ops. */
for (const remark of [...data.findings, ...data.changes]) {
  remark.site = data.sites[remark.site];
  remark.ops = pick(recorded.ops, remark.ops);
  remark.causes = pick(recorded.ops, remark.causes);
  for (const op of unique([...remark.ops, ...remark.causes])) op.remarks.push(remark);
}
for (const rank of data.ranking) rank.ops = pick(recorded.ops, rank.ops);

const isFault = ({ severity }) => severity === "error" || severity === "warning";
const isSimulated = (op) => data.simulated && (op.side === "device" || op.kind === "download");
const secondsOf = (ops) => sum(ops, (op) => op.seconds);
const totalSeconds = secondsOf(recorded.ops);
const shareOf = (ops) => (ops[0]?.program === recorded && secondsOf(ops) / totalSeconds) || 0;

/** The same ops in another program: none for one that the optimiser removed, or several. */
const within = (program, ops) =>
  unique(ops.flatMap((op) => (op.program === program ? op : op.counterparts)));

/** Optimising keeps the script's faults. Only its waste is gone. */
function remarksOn(op) {
  if (op.program === recorded) return op.remarks;
  const all = unique(op.counterparts.flatMap((origin) => origin.remarks));
  return all.filter(({ severity }) => severity !== "note");
}

const shows = (op, remark) => within(recorded, [op]).some((each) => remark.ops.includes(each));

/** The arrays that the script names, without boundaries' index lists. */
const named = (arrays) => unique(arrays).filter((array) => array.layout && !array.list);

/** The ops on these arrays, on both sides and under every name that swaps give their buffers. */
function pathOf(arrays, program) {
  const names = new Set(arrays.flatMap((array) => [array, ...array.partners]));
  return { names, ops: program.ops.filter((op) => op.arrays.some((each) => names.has(each))) };
}

/** Its size, and which container's it is if the size does not tell. */
const gridOf = ({ size, whose }) => (whose && !whose.startsWith(size) ? `${size}, ${whose}` : size);

/** An array's plain name, unless another of these has it too. */
const nameAmong = (arrays, array) =>
  arrays.some((other) => other !== array && other.name === array.name) ? array.label : array.name;

const placeOf = (site) => site && shortened(site.place, 26);
const placeFrom = (here, site) => (site.file === here.file ? `line ${site.line}` : placeOf(site));
