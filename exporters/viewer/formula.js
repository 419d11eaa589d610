// A kernel's assignments, as one call runs them.

const LONG_FORMULA = { lines: 18, head: 5, tail: 9 };

/** What the call passed for each of the kernel's fields. Index lists keep the field's name. */
function argumentsOf(op) {
  const pairs = op.kernel.fields.map((field, at) => [field, op.arrays[at]]);
  return new Map(
    pairs.map(([field, array]) => [field, array.list ? field : nameAmong(op.arrays, array)]),
  );
}

/** A formula names a field only before its index, shape or strides. No line breaks in an access. */
function formulaLines(op) {
  const names = argumentsOf(op);
  const literal = (text) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  const fields = op.kernel.fields.map(literal).join("|") || "(?!)";
  const use = String.raw`(?<![\p{L}\p{N}_.])(${fields})(?=(?:\.shape|\.strides)?\[)`;
  const pattern = new RegExp(use + String.raw`((?:\[[-\d, ]*\](?:\([\d,]*\))?)?)`, "u");
  return op.kernel.formula.map((line) => {
    const [start, ...pieces] = line.split(pattern);
    const accesses = [];
    while (pieces.length) {
      const [field, index, rest] = pieces.splice(0, 3);
      accesses.push(span("access", html("b", {}, names.get(field)), index), rest);
    }
    return html("div", {}, start, accesses);
  });
}

/** A long one shows its first loads and its last stores, until all of it is asked for. */
function formulaOf(op) {
  const lines = formulaLines(op);
  const block = html("div", { class: "code formula" }, lines);
  if (lines.length <= LONG_FORMULA.lines) return block;
  const { head, tail } = LONG_FORMULA;
  const expand = () => {
    withChildren(block, lines);
    $("#details").focus({ preventScroll: true });
  };
  const more = button("more", expand, `Show ${counted(lines.length - head - tail, "more line")}`);
  return withChildren(block, lines.slice(0, head), more, lines.slice(-tail));
}
