// The SVG elements for a picture that is laid out. Each function takes a part of the layout.

const TIP = { top: 0, right: 90, bottom: 180, left: 270 };

const text = (style, attributes, content) =>
  svg("text", { style: `font: ${style.font}`, ...attributes }, content);

const outlineOf = ({ x, y, width, height }, attributes) =>
  svg("rect", { x, y, width, height, ...attributes });

function paint({ fill, outline, width, dashed, rounded }) {
  const stroke = { stroke: outline, "stroke-width": width, "stroke-dasharray": dashed ? 4 : null };
  return { fill, ...stroke, rx: rounded ? 11 : 3 };
}

/** `follow` is called with the arrays that a row of the box's table names. */
function drawBox(box, follow) {
  const { part, x, y, width, height, columns, share } = box;
  const { look } = part;
  let baseline = y + TEXT.title.height + 1 - TEXT.line.height;
  const nextLine = () => (baseline += TEXT.line.height);
  const centred = (style, attributes, content) =>
    text(style, { x: middle(box), y: nextLine(), "text-anchor": "middle", ...attributes }, content);
  const tableRow = ([name, ...cells]) => {
    const y = nextLine();
    const at = (column) => ({ x: x + SPACE.inBox + sum(columns.slice(0, column), Number), y });
    const arrays = part.arrays.filter((array) => array.name === name);
    const onclick = (event) => {
      event.stopPropagation();
      follow(arrays);
    };
    const first = arrays.length ? { class: "array", onclick } : { fill: look.faint };
    return [
      text(TEXT.line, { ...at(0), ...first }, name),
      cells.map((cell, column) => text(TEXT.line, { ...at(column + 1), fill: look.faint }, cell)),
    ];
  };
  const bar = { x: x + SPACE.inBox, y: y + height - 8, height: 3, rx: 1.5, fill: look.ink };
  const full = width - 2 * SPACE.inBox;
  return svg(
    "g",
    isSection(part) ? { class: "card folded", "aria-expanded": false } : { class: "card" },
    outlineOf(box, paint(look)),
    centred(TEXT.title, { fill: look.ink }, box.title),
    part.mark &&
      centred(
        TEXT.mark,
        part.kind === "kernel" ? { fill: look.ink } : { class: "mark" },
        part.mark,
      ),
    box.table.map(tableRow),
    box.lines.map((line) => centred(TEXT.line, { fill: look.faint }, line)),
    share && svg("rect", { ...bar, width: full, opacity: 0.25 }),
    share && svg("rect", { ...bar, width: full * share }),
  );
}

function drawRing({ x, y, width, height }, kind) {
  const around = { x: x - 4, y: y - 4, width: width + 8, height: height + 8 };
  return outlineOf(around, { class: `ring ${kind}`, rx: 7 });
}

const drawFrame = (frame) => outlineOf(frame, paint(frame.part.look));

/** A frame's title, which folds it. */
function drawHandle({ part, x, y, lines, titleWidth, titleHeight }) {
  const { look, kind, title, mark } = part;
  const place = { x: x + 5, y: y + 4, width: titleWidth - 10, height: titleHeight - 4 };
  const at = (line) => ({ x: x + 11, y: y + 18 + line * TEXT.line.height });
  return svg(
    "g",
    { class: `handle ${kind}`, "aria-expanded": true },
    svg("title", {}, "Click to fold"),
    outlineOf(place, { rx: 6, fill: look.fill }),
    text(TEXT.title, { ...at(0), fill: look.ink }, [
      `▾ ${title}`,
      mark && svg("tspan", { class: "mark", dx: 8, style: `font: ${TEXT.mark.font}` }, mark),
    ]),
    lines.map((line, index) => text(TEXT.line, { ...at(index + 1), fill: look.faint }, line)),
  );
}

function drawRoute(route, onclick) {
  const d = route.paths.join("");
  const tips = route.ends.filter((end) => end.tip);
  return svg(
    "g",
    { class: `link ${route.side}${route.back ? " back" : ""}`, onclick },
    svg(
      "title",
      {},
      listed(
        route.labels.flatMap(({ arrays }) => arrays.map((array) => array.label)),
        6,
      ) + (route.back ? ", to the next iteration" : ""),
    ),
    svg("path", { class: "grip", d }),
    svg("path", { class: "line", d }),
    tips.map(({ x, y, edge }) => {
      const transform = `translate(${x} ${y}) rotate(${TIP[edge]})`;
      return svg("path", { class: "tip", d: "M0,0L-3.6,-8H3.6z", transform });
    }),
  );
}

function drawLabel(tag, side, onclick) {
  return svg(
    "g",
    { class: `label ${side}`, onclick },
    outlineOf({ ...tag, height: TEXT.label.height }, { rx: 8 }),
    text(TEXT.label, { x: middle(tag), y: tag.y + 12, "text-anchor": "middle" }, tag.text),
  );
}

/** Words on the upper edge of a box, from its right corner leftwards. */
function drawBadges(box, badges) {
  let right = box.x + box.width + 12;
  return badges.map(({ kind, word }) => {
    const width = textWidth(word, TEXT.line) + 10;
    const place = { x: (right -= width + 2), y: box.y - 10, width, height: 15 };
    return svg(
      "g",
      { class: `badge ${kind}` },
      outlineOf(place, { rx: 7.5 }),
      text(TEXT.line, { x: middle(place), y: place.y + 11, "text-anchor": "middle" }, word),
    );
  });
}
