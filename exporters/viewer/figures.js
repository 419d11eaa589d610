// The small drawings in an op's details: its stencil, and its footprint on each array.

const WIDEST_STENCIL = 4;

/** For each field, the offsets that are read and written, as one grid for each plane in z. */
function stencilFigures(stencil, arrayOf) {
  const fields = [...new Set(stencil.map(([field]) => field))];
  return fields.map((field) => {
    const accesses = stencil
      .filter(([name]) => name === field)
      .map(([, component, offset, write]) => ({ component, offset, write }));
    const near = accesses.filter(({ offset }) =>
      offset?.every((n) => Math.abs(n) <= WIDEST_STENCIL),
    );
    const planes = [...new Set(near.map(({ offset }) => offset[2]))].sort((a, b) => a - b);
    const reach = Math.max(1, ...near.flatMap(({ offset }) => offset.slice(0, 2).map(Math.abs)));
    const others = accesses.filter((access) => !near.includes(access));
    const said = others.map(
      ({ offset, write }) =>
        `${write ? "writes" : "reads"} at ${offset ? `(${offset.join(", ")})` : "run-time offsets"}`,
    );
    const grids = planes.map((z) =>
      stencilGrid(
        near.filter(({ offset }) => offset[2] === z),
        reach,
        z,
      ),
    );
    return html(
      "figure",
      { class: "stencil" },
      html("div", {}, grids),
      html(
        "figcaption",
        {},
        html("b", {}, arrayOf(field)),
        [...new Set(said)].map((s) => html("div", {}, s)),
      ),
    );
  });
}

function stencilGrid(accesses, reach, z) {
  const span = Array.from({ length: 2 * reach + 1 }, (_, index) => index - reach);
  const numbered = accesses.some(({ component }) => component);
  const cell = (x, y) => {
    const here = accesses.filter(({ offset }) => offset[0] === x && (offset[1] ?? 0) === y);
    const [read, write] = [false, true].map((writes) =>
      here.some((access) => access.write === writes),
    );
    const components = [...new Set(here.map(({ component }) => component ?? "?"))];
    const letters = (read ? "r" : "") + (write ? "w" : "");
    return html(
      "td",
      {
        class: `${read ? "read" : ""} ${write ? "write" : ""}`,
        title: here.length
          ? `${letters} at (${here[0].offset.join(", ")}), components ${components.join(", ")}`
          : null,
      },
      letters,
      numbered &&
        here.length &&
        html("sub", {}, components.length > 1 ? `×${components.length}` : `${components[0]}`),
    );
  };
  const rows = accesses[0].offset.length > 1 ? [...span].reverse() : [0];
  return html(
    "table",
    {},
    z !== undefined && html("caption", {}, `z = ${z}`),
    rows.map((y) =>
      html(
        "tr",
        {},
        span.map((x) => cell(x, y)),
      ),
    ),
  );
}

/** The array from above, x to the right and y up. Its rim is enlarged, to show single layers. */
function footprintMap({ shape, ghostLayers, side }, cells, kind) {
  if (!cells.boxes) return null;
  const size = 84;
  const along = (length = 1) => {
    const rim = Math.min(ghostLayers + 1, 4);
    const wide = Math.max(5, size / length);
    if (length <= 2 * rim) return (index) => (index * size) / length;
    const narrow = (size - 2 * rim * wide) / (length - 2 * rim);
    const middle = (index) => Math.min(Math.max(index - rim, 0), length - 2 * rim);
    return (index) => middle(index) * narrow + (index - middle(index)) * wide;
  };
  const [x, y] = [along(shape[0]), along(shape[1])];
  const box = ([x0, x1, y0 = 0, y1 = 1]) =>
    `M${x(x0)},${size - y(y0)}H${x(x1)}V${size - y(y1)}H${x(x0)}z`;
  const inner = shape.slice(0, 2).flatMap((length) => [ghostLayers, length - ghostLayers]);
  return svg(
    "svg",
    {
      class: `map ${side}`,
      viewBox: `0 0 ${size} ${size}`,
      role: "img",
      "aria-label": `cells it ${kind}s`,
    },
    svg("path", { class: kind, d: cells.boxes.map(box).join("") }),
    ghostLayers && svg("path", { class: "inner", d: box(inner) }),
  );
}

function footprintFigures(footprint, array, name) {
  return ["read", "write"]
    .filter((kind) => footprint[kind])
    .map((kind) => {
      const cells = footprint[kind];
      return html(
        "figure",
        { class: "footprint" },
        !array.list && footprintMap(footprint, cells, kind),
        html(
          "figcaption",
          {},
          html("div", {}, cells.certain ? `${kind}s ` : `may ${kind} `, html("b", {}, name)),
          html("div", {}, `${counted(cells.values, "value")}, ${footprint.side}`),
          html("div", {}, `in ${cells.bounds}`),
          footprint.shape.length > 2 && html("div", {}, "shown at mid z"),
        ),
      );
    });
}
