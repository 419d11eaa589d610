// Where the boxes and frames of a picture go.
//
// The rows are the diagram's, in the order of the program. Each is centred on x = 0, so the program
// reads straight down, and folding a section moves nothing sideways. routes.js adds the arrows.

const TEXT = {
  title: { font: "bold 13px Arial, Helvetica, sans-serif", height: 17 },
  line: { font: "11px Arial, Helvetica, sans-serif", height: 14 },
  mark: { font: "italic bold 11px Arial, Helvetica, sans-serif", height: 14 },
  label: { font: "italic 11.5px Arial, Helvetica, sans-serif", height: 16 },
};
const SPACE = {
  inBox: 10,
  inRow: 22,
  betweenRows: 38,
  inFrame: 10,
  frameTitle: 24,
  frameLine: 260,
  margin: 14,
};
const LEAST_SHARE = 0.005;

const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, { font }) {
  ruler.font = font;
  return Math.ceil(ruler.measureText(text).width);
}

/** `room` is the width to aim for. */
function layOut(outline, links, room) {
  const { rows, frames, height } = stack(outline.root, clamp(room - 220, 240, 820));
  const boxes = new Map(rows.flatMap((row) => row.boxes.map((box) => [box.part, box])));
  const bundles = bundled(links, (card) => boxes.get(outline.shownFor(card)));
  arrange(rows, bundles);
  const { routes, reach } = routed(rows, bundles);

  const inset =
    SPACE.inFrame *
    (Math.max(
      largest(frames, (frame) => frame.depth),
      0,
    ) +
      1);
  const titleEnd = (frame) => frame.depth * SPACE.inFrame + frame.titleWidth;
  // Titles stand to the left of the arrows that pass them if there is room, and else on top.
  const clear = largest(frames, (frame) => titleEnd(frame) + reach.left[gapAbove(frame.row)] + 12);
  let right = Math.max(largest(reach.right, Number), 0) + inset;
  const least = Math.max(largest(reach.left, Number), 0) + inset;
  const left = -Math.max(least, Math.min(clear, room - 2 * SPACE.margin - right));
  right = Math.max(right, left + largest(frames, titleEnd) + inset);
  for (const frame of frames) {
    const by = frame.depth * SPACE.inFrame;
    Object.assign(frame, { x: left + by, width: right - left - 2 * by });
  }
  const bounds = { x: left - SPACE.margin, y: 0, width: right - left + 2 * SPACE.margin, height };
  return { boxes, frames, routes, bounds };
}

/** Gives each shown card a box and a row, and each row and frame its place from the top. */
function stack(root, widest) {
  const [rows, frames] = [[], []];
  let [y, gap] = [0, SPACE.margin + 6];

  function addRow(boxes) {
    const row = { index: rows.length, boxes, y: y + gap, height: largest(boxes, (b) => b.height) };
    for (const box of boxes) Object.assign(box, { row, y: row.y + (row.height - box.height) / 2 });
    rows.push(row);
    [y, gap] = [row.y + row.height, SPACE.betweenRows];
  }

  function addFrame(section, depth) {
    const top = y + Math.min(gap, frames.at(-1)?.row === rows.length ? 2 : 12);
    const frame = { part: section, depth, y: top, row: rows.length, ...titleOfFrame(section) };
    frames.push(frame);
    [y, gap] = [top + frame.titleHeight, 18];
    addParts(section, depth + 1);
    [y, gap] = [y + SPACE.inFrame, 30];
    frame.height = y - top;
  }

  function addParts(section, depth) {
    for (const part of section.parts) {
      if (!isSection(part)) wrapped(part.map(cardBox), widest).forEach(addRow);
      else if (part.folded) addRow([foldedBox(part)]);
      else addFrame(part, depth);
    }
  }

  addParts(root, 0);
  return { rows, frames, height: y + SPACE.margin };
}

/** Its title and mark, and under them its lines: as one, if that is not too wide. */
function titleOfFrame({ title, mark, lines }) {
  const joined = dotted(...lines);
  lines = joined && textWidth(joined, TEXT.line) <= SPACE.frameLine ? [joined] : lines;
  const first = textWidth(`▾ ${title}`, TEXT.title) + (mark ? textWidth(mark, TEXT.mark) + 8 : 0);
  const widest = Math.max(
    first,
    largest(lines, (line) => textWidth(line, TEXT.line)),
  );
  return {
    lines,
    titleWidth: widest + 22,
    titleHeight: SPACE.frameTitle + lines.length * TEXT.line.height,
  };
}

const rowWidth = (boxes) => sum(boxes, (box) => box.width + SPACE.inRow) - SPACE.inRow;

function wrapped(boxes, widest) {
  const rows = [];
  for (const box of boxes) {
    if (rows.length && rowWidth([...rows.at(-1), box]) <= widest) rows.at(-1).push(box);
    else rows.push([box]);
  }
  return rows;
}

const cardBox = (card) => sizedBox(card, card.title, card.lines, card.table);

function foldedBox(section) {
  const kernels = unique(section.ops.filter((op) => op.kernel).map((op) => op.label));
  const lines = [`${counted(section.ops.length, "op")}, folded`, shortened(listed(kernels), 48)];
  return sizedBox(section, `▸ ${section.title}`, [...section.lines, ...lines.filter(Boolean)]);
}

function sizedBox(part, title, lines = [], table = []) {
  const mark = part.mark ? [part.mark] : [];
  const share = shareOf(part.ops) >= LEAST_SHARE ? shareOf(part.ops) : 0;
  if (share) lines = [...lines, `${percent(share)} of the time`];
  const columns = Array.from({ length: largest(table, (row) => row.length) }, (_, column) =>
    largest(table, (row) => textWidth(row[column] ?? "", TEXT.line) + SPACE.inBox),
  );
  const text = Math.max(
    textWidth(title, TEXT.title),
    largest(lines, (line) => textWidth(line, TEXT.line)),
    largest(mark, (line) => textWidth(line, TEXT.mark)),
    sum(columns, Number) - SPACE.inBox,
  );
  const height =
    10 + TEXT.title.height + (mark.length + lines.length + table.length) * TEXT.line.height;
  const size = { width: Math.max(text + 2 * SPACE.inBox, 40), height: height + (share ? 5 : 0) };
  return { part, title, lines, table, columns, share, ...size };
}

const middle = (box) => box.x + box.width / 2;

/** Puts each box of a row on the side where the boxes that it is linked to are. */
function arrange(rows, bundles) {
  const neighbours = new Map(rows.flatMap((row) => row.boxes.map((box) => [box, []])));
  for (const { tail, head } of bundles) {
    neighbours.get(tail).push(head);
    neighbours.get(head).push(tail);
  }
  const centre = ({ boxes }) =>
    boxes.reduce((x, box) => (box.x = x) + box.width + SPACE.inRow, -rowWidth(boxes) / 2);
  rows.forEach(centre);
  for (const row of rows) {
    const pull = (box) => {
      const above = neighbours.get(box).filter((other) => other.row.index < row.index);
      return above.length ? sum(above, middle) / above.length : middle(box);
    };
    row.boxes.sort((a, b) => pull(a) - pull(b));
    centre(row);
  }
}
