// The words that mark a card or a folded section.

/** The gravest finding on its ops, whether they cause one, and what the optimiser does to them. */
function badgesFor(part, comparing) {
  const marked = { error: [], warning: [], cause: [], note: [], change: [] };
  for (const op of part.ops) {
    for (const remark of remarksOn(op)) {
      if (shows(op, remark)) marked[remark.severity].push(op);
      else if (isFault(remark)) marked.cause.push(op);
    }
  }
  const changed = comparing && marked.change[0]?.program === recorded;
  // A change says more than the note on the same waste.
  const kinds = ["error", "warning", "cause", ...(changed ? [] : ["note"])];
  const kind = kinds.find((each) => marked[each].length);
  const badges = kind ? [{ kind, word: kind + where(part, marked[kind]) }] : [];
  if (!changed) return badges;
  return [...badges, { kind: "change", word: fateOf(part, marked.change) }];
}

/** Where a card stands for several containers, and only some are meant: which. */
function where(part, ops) {
  const gridsOf = (some) => unique(some.map((op) => named(op.arrays)[0]?.whose).filter(Boolean));
  const [meant, all] = [gridsOf(ops), gridsOf(part.ops)];
  if (isSection(part) || !meant.length || meant.length === all.length) return "";
  return meant.length === 1 ? ` on ${meant[0]}` : ` on ${meant.length} of ${all.length} grids`;
}

function fateOf(part, changed) {
  const calls = (ops) => sum(ops, (op) => op.count);
  const left = (ops) => calls(within(optimised, ops));
  if (!left(part.ops)) return "removed";
  if (isSection(part)) return "changed";
  const which = where(part, changed);
  if (which && !left(changed)) return `removed${which}`;
  return (left(part.ops) < calls(part.ops) ? "runs less often" : "made smaller") + which;
}
