// What a search finds.

const SHORTEST_INFIX = 3;

const normal = (text) => text.toLowerCase().replace(/(?<=\d)×/g, "x");
const tokensOf = (text) => normal(text).split(/[^\p{L}\p{N}]+/u);
const searchable = new WeakMap();

function textAbout(op) {
  if (!searchable.has(op)) {
    const sites = op.site ? [op.site, ...op.site.callers] : [];
    const places = sites.flatMap((site) => [site.place, site.function]);
    const arrays = named(op.arrays).flatMap((array) => [array.name, gridOf(array)]);
    const said = [op.label, op.kind, op.side, op.site?.text, ...places, ...arrays];
    searchable.set(op, normal(said.join(" ")));
  }
  return searchable.get(op);
}

/** A letter or two would be found inside nearly any text, so they must begin a word. */
const mentions = (text, word) =>
  text.includes(word) &&
  (word.length >= SHORTEST_INFIX ||
    !/^\p{L}+$/u.test(word) ||
    tokensOf(text).some((token) => token.startsWith(word)));

/** The arrays and the ops that match every word. The name of an array means that array. */
function found(query, program) {
  const words = normal(query).split(/\s+/).filter(Boolean);
  const all = named(data.arrays);
  const isCalled = (name) => (array) => normal(array.name) === name;
  const callsKernel = (op, word) => op.kernel && tokensOf(op.label).includes(word);

  const whole = words.join(" ");
  const exact = all.filter(isCalled(whole));
  const similar = all.filter((array) =>
    words.every((word) => mentions(normal(`${array.name} ${gridOf(array)}`), word)),
  );
  const arrays = unique([...exact, ...similar]);
  if (exact.length) {
    const ops = program.ops.filter((op) => callsKernel(op, whole) || normal(op.label) === whole);
    return { arrays, ops, meant: exact };
  }
  const tests = words.map((word) =>
    all.some(isCalled(word))
      ? (op) => op.arrays.some(isCalled(word)) || callsKernel(op, word)
      : (op) => mentions(textAbout(op), word),
  );
  const ops = program.ops.filter((op) => tests.every((test) => test(op)));
  const byName = ops.filter((op) => words.some((word) => mentions(normal(op.label), word)));
  return { arrays, ops: unique([...byName, ...ops]), meant: [] };
}
