// The arrows of a picture.
//
// An arrow to the next row goes straight there. Any other takes a lane beside the rows, and arrows
// that carry the same values from one box share a lane:
//
//        ┌─────┐
//        │  a  ├──────┐        Lanes are laid from the shortest to the longest, each just outside
//        └──┬──┘      │        all that is there already. So they nest and never cross each other.
//        ┌──▼──┐      │        Only the way from a box to its lane may cross one, and a lane takes
//     ┌──┤  b  │◄─────┤        the side on which that happens least.
//     │  └──┬──┘      │
//     │  ┌──▼──┐      │        What is there already is known for each level: the gap above a row,
//     └─►│  c  │◄─────┘        its upper half, and its lower half. A lane that ends at a box leaves
//        └─────┘               the lower half free for one that starts there.

const LANE = { spacing: 13, first: 20, corner: 7, crossingCost: 90, unlabelledRows: 3 };
const MOST_LABELS = 3;
const LABEL_ABOVE_ROW = 27;
const SIDES = { left: -1, right: 1 };

const gapAbove = (row) => 3 * row;
const isGap = (level) => level % 3 === 0;

/** One bundle for all the links of one kind between two boxes. */
function bundled(links, boxOf) {
  const shown = links
    .map((link) => ({ ...link, tail: boxOf(link.tail), head: boxOf(link.head) }))
    .filter(({ tail, head }) => tail !== head);
  const byKind = ({ side, back }) => `${side} ${back}`;
  return grouped(shown, (link) => link.tail)
    .flatMap((from) => grouped(from, (link) => link.head))
    .flatMap((between) => grouped(between, byKind))
    .map((group) => ({ ...group[0], labels: mergedLabels(group) }));
}

const mergedLabels = (links) =>
  grouped(
    links.flatMap((link) => link.labels),
    (label) => label.text,
  ).map((same) => ({ text: same[0].text, arrays: unique(same.flatMap((each) => each.arrays)) }));

const textOf = ({ labels }) => labels.map((label) => label.text).join(", ");

/** Routes for the bundles, and how far the picture then reaches to each side at each level. */
function routed(rows, bundles) {
  const edge = (row) => rowWidth(row.boxes) / 2;
  const levels = [...rows.flatMap((row) => [0, edge(row), edge(row)]), 0];
  const reach = { left: [...levels], right: [...levels] };
  const crossed = { left: levels.map(() => 0), right: levels.map(() => 0) };
  const drop = ({ tail, head }) => head.row.index - tail.row.index;
  const isShort = (bundle) => !drop(bundle) || (drop(bundle) === 1 && !bundle.back);

  const short = bundles.filter(isShort).map(shortRoute);
  placeShortLabels(short, reach);
  const hubOf = (bundle) => (bundle.back ? bundle.head : bundle.tail);
  const kindOf = (bundle) => [bundle.side, bundle.back, drop(bundle) > 0, textOf(bundle)].join();
  const lanes = grouped(
    bundles.filter((bundle) => !isShort(bundle)),
    hubOf,
  )
    .flatMap((group) => grouped(group, kindOf))
    .map((group) => laneRoute(group, hubOf(group[0])))
    .sort((a, b) => a.last - a.first - (b.last - b.first));
  for (const lane of lanes) placeLane(lane, rows, reach, crossed);

  const routes = [...short, ...lanes];
  spreadEnds(routes.flatMap((route) => route.ends));
  for (const route of short) {
    route.paths = [shortPath(...route.ends)];
    for (const { x } of route.ends) widen(reach, route.head.row, x, x);
  }
  for (const route of lanes) route.paths = lanePaths(route, rows);
  return { routes, reach };
}

/** An end is at one `edge` of a box. `towards` is the x that it leads to. */
function shortRoute(bundle) {
  const { tail, head } = bundle;
  const ends = [
    { box: tail, edge: "bottom", towards: middle(head) },
    { box: head, edge: tail.row === head.row ? "bottom" : "top", towards: middle(tail), tip: true },
  ];
  return { ...bundle, ends, tags: [] };
}

/** The labels that are drawn, each with its width. One without `arrays` stands for the rest. */
function tagsOf({ labels }) {
  const kept = labels.length > MOST_LABELS + 1 ? labels.slice(0, MOST_LABELS) : labels;
  const rest = kept === labels ? [] : [{ text: `${labels.length - kept.length} more` }];
  return [...kept, ...rest].map((tag) => ({ ...tag, width: textWidth(tag.text, TEXT.label) + 12 }));
}

const tagsWidth = (tags) => sum(tags, (tag) => tag.width + 2);

function lineUp(tags, centre, y) {
  tags.reduce((x, tag) => (tag.x = x) + tag.width + 2, centre - tagsWidth(tags) / 2);
  for (const tag of tags) tag.y = y;
}

/** Whether the title of a box at either end names the arrays. */
function isEvident({ tail, head, labels }) {
  const names = ({ part }) =>
    !isSection(part) &&
    !["kernel", "opaque", "recursion"].includes(part.kind) &&
    (!part.ops.length ||
      (labels.length === 1 && part.arrays.every(({ name }) => name === labels[0].arrays[0].name)));
  return names(tail) || names(head);
}

/** A short arrow needs no label if it is evident, or if a neighbour's says the same. */
function placeShortLabels(routes, reach) {
  const unclear = routes.filter((route) => !isEvident(route));
  const centreOf = ({ tail, head }) => (middle(tail) + middle(head)) / 2;
  for (const gap of grouped(unclear, (route) => route.head.row)) {
    const done = [];
    let free = -Infinity;
    for (const route of gap.sort((a, b) => centreOf(a) - centreOf(b))) {
      const repeats = (other) =>
        textOf(other) === textOf(route) && (other.tail === route.tail || other.head === route.head);
      if (done.some(repeats)) continue;
      done.push(route);
      route.tags = tagsOf(route);
      const half = tagsWidth(route.tags) / 2;
      const centre = Math.max(centreOf(route), free + half);
      lineUp(route.tags, centre, route.head.row.y - LABEL_ABOVE_ROW);
      free = centre + half + 4;
      widen(reach, route.head.row, centre - half, centre + half);
    }
  }
}

/** Notes that the gap above a row is in use from `left` to `right`. */
function widen(reach, row, left, right) {
  const level = gapAbove(row.index);
  reach.left[level] = Math.max(reach.left[level], -left);
  reach.right[level] = Math.max(reach.right[level], right);
}

/** At an end that is `above`, the lane goes on downwards. */
function laneRoute(bundles, hub) {
  const { back } = bundles[0];
  const others = bundles.map(({ tail, head }) => (back ? tail : head));
  const hubAbove = hub.row.index < others[0].row.index;
  const ends = [
    { box: hub, above: hubAbove, tip: back },
    ...others.map((box) => ({ box, above: !hubAbove, tip: !back })),
  ];
  const first = smallest(ends, (end) => end.box.row.index);
  const last = largest(ends, (end) => end.box.row.index);
  const route = { ...bundles[0], labels: mergedLabels(bundles), ends, first, last };
  const plain = last - first <= LANE.unlabelledRows && bundles.every(isEvident);
  return { ...route, tags: plain ? [] : tagsOf(route) };
}

/** Lays a lane on its better side, and notes that it is there. */
function placeLane(lane, rows, reach, crossed) {
  const [left, right] = Object.keys(SIDES).map((side) =>
    laneOption(lane, side, reach[side], crossed[side]),
  );
  const { side, out, levels, labelled, isOuter } = left.cost < right.cost ? left : right;
  for (const level of levels) {
    reach[side][level] = out;
    crossed[side][level]++;
  }
  reach[side][labelled] += tagsWidth(lane.tags) / 2;
  lane.x = SIDES[side] * out;
  const row = rows[Math.floor(labelled / 3)];
  lineUp(lane.tags, lane.x, isGap(labelled) ? row.y - LABEL_ABOVE_ROW : row.y);
  for (const end of lane.ends) {
    const edge = isOuter(end) ? side : end.above ? "bottom" : "top";
    Object.assign(end, { edge, towards: lane.x });
  }
}

/** How far `out` a lane would lie on one side, at which level its label would be, and the cost. */
function laneOption({ ends, tags }, side, reach, crossed) {
  // Only the outermost box of a row is reached from the side; the others through the gap.
  const isOuter = ({ box }) => box === box.row.boxes.at(side === "left" ? 0 : -1);
  const levelOf = (end) =>
    gapAbove(end.box.row.index) + (isOuter(end) ? 1 + end.above : 3 * end.above);
  const [from, to] = [smallest(ends, levelOf), largest(ends, levelOf)];
  const levels = Array.from({ length: to - from + 1 }, (_, offset) => from + offset);
  const clear = largest(
    levels,
    (level) => reach[level] + (crossed[level] ? LANE.spacing : LANE.first),
  );

  // The label goes where the lane is straight and has most room, which is mostly between two rows.
  const straight = levels.slice(1, -1).filter((level) => isGap(level) || isGap(level - 1));
  const outWithLabel = (level) => Math.max(clear, reach[level] + tagsWidth(tags) / 2 + 4);
  const badness = (level) => outWithLabel(level) + (isGap(level) ? 0 : LANE.first);
  const labelled = straight.reduce(
    (a, b) => (badness(b) < badness(a) ? b : a),
    straight[0] ?? from,
  );
  const out = outWithLabel(labelled);
  const cost = sum(
    ends,
    (end) =>
      Math.abs(SIDES[side] * out - middle(end.box)) +
      LANE.crossingCost * (crossed[levelOf(end)] + !isOuter(end)),
  );
  return { side, out, levels, labelled, isOuter, cost };
}

/** Gives the ends at one edge of a box their points, in an order in which they don't cross. */
function spreadEnds(ends) {
  const edges = grouped(ends, (end) => end.box).flatMap((own) => grouped(own, (end) => end.edge));
  for (const group of edges) {
    const { box, edge } = group[0];
    const upright = edge in SIDES;
    const order = upright
      ? (end) => (end.above ? 1 : -1) / Math.abs(end.towards)
      : (end) => end.towards;
    const step = Math.min((upright ? box.height : box.width) / (group.length + 1), 24);
    group.sort((a, b) => order(a) - order(b));
    group.forEach((end, index) => {
      const offset = (index - (group.length - 1) / 2) * step;
      end.x = upright ? middle(box) + (SIDES[edge] * box.width) / 2 : middle(box) + offset;
      end.y = upright ? box.y + box.height / 2 + offset : box.y + (edge === "top" ? 0 : box.height);
    });
  }
}

/** Upright at both ends, and straight where an arrowhead may be. */
function curve(x0, y0, x1, y1) {
  const neck = y1 - 6 * Math.sign(y1 - y0);
  return `M${x0},${y0}C${x0},${(y0 + neck) / 2} ${x1},${(y0 + neck) / 2} ${x1},${neck}V${y1}`;
}

function shortPath(tail, head) {
  const { row } = tail.box;
  const below = row.y + row.height;
  if (head.edge === "bottom") {
    return `M${tail.x},${tail.y}C${tail.x},${below + 24} ${head.x},${below + 24} ${head.x},${head.y}`;
  }
  const top = head.box.row.y;
  return `M${tail.x},${tail.y}V${below}${curve(tail.x, below, head.x, top)}V${head.y}`;
}

function lanePaths({ ends, x }, rows) {
  const turns = [];
  const paths = ends.map((end) => {
    const { row } = end.box;
    if (end.edge in SIDES) {
      const y = end.y + (end.above ? LANE.corner : -LANE.corner);
      turns.push(y);
      return `M${x},${y}Q${x},${end.y} ${x - SIDES[end.edge] * LANE.corner},${end.y}H${end.x}`;
    }
    const rim = end.above ? row.y + row.height : row.y;
    const next = rows[row.index + (end.above ? 1 : -1)];
    const y = end.above ? Math.min(next.y, rim + 60) : Math.max(next.y + next.height, rim - 60);
    turns.push(y);
    return `${curve(x, y, end.x, rim)}V${end.y}`;
  });
  return [`M${x},${smallest(turns, Number)}V${largest(turns, Number)}`, ...paths];
}
