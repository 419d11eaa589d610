// The side panel: the details of what is selected, above the findings, changes and arrays.

const PAGE = 100;

class Panel {
  /** `on` has the handlers `op`, `array`, `remark` and `clear`. */
  constructor(data, on) {
    Object.assign(this, { data, on });
  }

  clear() {
    withChildren($("#details"));
  }

  showOp(view, index) {
    const op = view.ops[index];
    const kernel = this.data.kernels[op.kernel];
    const arrayOf = (field) => this.data.arrays[op.arrays[op.fields.indexOf(field)]]?.name ?? field;
    const readers = view.ops.flatMap((other, at) => (other.sources.includes(index) ? [at] : []));
    const remarks = view === this.data.recorded ? [this.data.findings, this.data.changes] : [];
    const arrays = [...new Set(op.arrays)].filter((array) => !this.data.arrays[array].list);
    this.#show(
      op.label,
      `${op.kind} on the ${op.side}`,
      op.site && sourceLine(...op.site),
      remarks.flatMap((all = []) => all.filter(({ ops }) => ops.includes(index)).map(explanation)),
      facts(op, kernel, this.data.simulated),
      titled(
        "Follow an array",
        arrays.map((array) => this.#chip(array)),
        "chips",
      ),
      titled("Stencil", kernel && stencilFigures(kernel.stencil, arrayOf), "figures"),
      titled(
        "Footprint",
        op.footprints.flatMap((footprint, at) =>
          footprintFigures(this.data.footprints[footprint], this.data.arrays[op.arrays[at]]),
        ),
        "figures",
      ),
      titled(
        "Formula",
        kernel?.formula.length && html("pre", { tabindex: 0 }, kernel.formula.join("\n")),
      ),
      titled("Reads values from", this.#opList(view, op.sources)),
      titled("Its values are read by", this.#opList(view, readers)),
    );
  }

  showOps(view, title, indices) {
    this.#show(title, counted(indices.length, "op"), this.#opList(view, indices));
  }

  showArray(view, index, indices) {
    const { name, layout, sides, ghostLayers, partners = [], ...array } = this.data.arrays[index];
    this.#show(
      name,
      `array on the ${sides.join(" and the ")}`,
      definitions({ Layout: layout, Size: bytes(array.bytes), "Ghost layers": `${ghostLayers}` }),
      titled(
        "Trades buffers with",
        partners.map((partner) => this.#chip(partner)),
        "chips",
      ),
      titled("Its way through the program", this.#opList(view, indices)),
    );
  }

  showRemark(remark) {
    this.#show(remark.code, remark.severity, explanation(remark));
  }

  showOverview(comparing) {
    const { findings, changes, totals, refused, arrays } = this.data;
    const remarks = (all, none) =>
      all?.length ? paged(all, (each) => this.#remark(each)) : html("p", {}, none);
    const sections = [
      titled(
        `Findings (${findings?.length ?? "not checked"})`,
        remarks(findings, refused.findings ?? "The checks found nothing."),
      ),
      titled(
        "Arrays",
        arrays.map((array, index) => !array.list && this.#chip(index)),
        "chips",
      ),
    ];
    const comparison = [
      titled("Recorded against optimised", totals && totalsTable(totals)),
      titled("What the optimiser changed", remarks(changes, refused.optimised ?? "Nothing.")),
    ];
    withChildren($("#overview"), comparing && comparison, sections);
  }

  #show(title, subtitle, ...content) {
    const hadFocus = $("#details").contains(document.activeElement);
    const close = html(
      "button",
      { class: "close", "aria-label": "Close", onclick: this.on.clear },
      "×",
    );
    withChildren(
      $("#details"),
      close,
      html("h2", {}, title),
      html("p", { class: "faint" }, subtitle),
      content,
    );
    $("#details").scrollTop = 0;
    if (hadFocus) $("#details").focus();
  }

  #chip(array) {
    return html(
      "button",
      { class: "chip", onclick: () => this.on.array(array) },
      this.data.arrays[array].name,
    );
  }

  #remark(remark) {
    return html(
      "button",
      { class: `remark ${remark.severity}`, onclick: () => this.on.remark(remark) },
      html(
        "b",
        {},
        remark.severity === "change" ? remark.code : `${remark.severity}: ${remark.code}`,
      ),
      html("span", { class: "faint" }, remark.site),
      html("div", {}, remark.message),
    );
  }

  #opList(view, indices) {
    return (
      indices.length &&
      paged(indices, (index) => {
        const { label, site, count, side } = view.ops[index];
        const where = [side === "device" && side, count > 1 && `×${number(count)}`, site?.[0]];
        return html(
          "button",
          { class: "op", onclick: () => this.on.op(index) },
          html("span", {}, label),
          html("span", { class: "faint" }, where.filter(Boolean).join(" · ")),
        );
      })
    );
  }
}

/** A list that grows a page at a time, however long it is. */
function paged(items, entry) {
  const list = html("ul");
  const grow = () => {
    const shown = list.children.length;
    const entries = items.slice(shown, shown + PAGE).map(entry);
    list.append(...entries.map((each) => html("li", {}, each)));
    more.hidden = list.children.length === items.length;
    more.textContent = `Show more (${number(items.length - list.children.length)} left)`;
    if (shown) entries[0].focus();
  };
  const more = html("button", { class: "more", onclick: grow });
  grow();
  return [list, more];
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

function facts(op, kernel, simulated) {
  const onDevice = op.side === "device" || op.kind === "download";
  const each = (value, worded) =>
    worded(value) + (op.count > 1 ? ` each, ${worded(value * op.count)} in all` : "");
  return definitions({
    Runs: op.count === 1 ? "once" : `${number(op.count)} times`,
    Cells: op.visits && number(op.visits),
    Bytes: op.bytes != null && each(op.bytes, bytes),
    Operations: kernel?.operations != null && `${number(kernel.operations)} per cell`,
    Time: op.seconds == null ? op.bytes != null && "not measured" : each(op.seconds, duration),
    Bandwidth: op.byteRate && scaled(op.byteRate / 1e9, ["GB/s"]),
    Updates: op.cellRate && scaled(op.cellRate / 1e6, ["million cells/s", "billion cells/s"]),
    "Timed on": op.seconds != null && simulated && onDevice && "the simulated device, not a GPU",
    Ranks: op.peers,
    Scalars: op.scalars.join(", "),
    Unseen: op.unseen,
  });
}

function sourceLine(site, text, file, via) {
  return html(
    "div",
    { class: "source" },
    html("div", { class: "faint", title: file }, site, via && `, through ${via}`),
    text && html("code", {}, text),
  );
}

function explanation(remark) {
  return html(
    "div",
    { class: `explanation ${remark.severity}` },
    html("b", {}, `${remark.code}: `),
    remark.message,
    remark.lines.map((line) => html("p", {}, line)),
  );
}

function totalsTable(rows) {
  const cells = (tag, texts) => texts.map((text) => html(tag, {}, text));
  return html(
    "table",
    { class: "totals" },
    html("tr", {}, cells("th", ["", "recorded", "optimised"])),
    rows.map(([name, before, after]) =>
      html(
        "tr",
        { class: before === after ? null : "changed" },
        cells("td", [name, before, after]),
      ),
    ),
  );
}
