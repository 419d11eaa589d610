// One picture on the page: its cards, links and loops, and the marks on them.

const SIGNS = { error: "!", note: "i", change: "−" };

class Pane {
  /** `section` must be visible, to be measured. `on` has the handlers `card` and `array`. */
  constructor(section, view, arrays, on) {
    Object.assign(this, { section, view });
    const root = section.querySelector("svg");
    const drawing = root.firstElementChild;
    const part = (id) => drawing.querySelector(`[data-id="${id}"]`);
    ({ width: this.width, height: this.height } = root.viewBox.baseVal);
    for (const name of ["viewBox", "width", "height"]) root.removeAttribute(name);
    drawing.querySelector("polygon").remove(); // the paper

    this.cards = view.cards.map((card, index) => {
      const element = pressable(part(`card${index}`), card.title, () => on.card(this, index));
      element.classList.add("card");
      return element;
    });
    const tables = this.cards.filter((_, index) => view.cards[index].kind === "arrays");
    for (const text of tables.flatMap((table) => [...table.querySelectorAll("text")])) {
      const array = arrays.findIndex(({ name }) => name === text.textContent.trim());
      if (array < 0) continue;
      text.classList.add("array");
      text.addEventListener("click", (event) => {
        event.stopPropagation();
        on.array(this, array);
      });
    }
    this.links = view.links.map((link, index) => {
      const element = part(`link${index}`);
      element.classList.add("link");
      element.append(
        svg("path", { d: element.querySelector("path").getAttribute("d"), class: "grip" }),
      );
      element.addEventListener("click", () => on.array(this, link.arrays[0]));
      return element;
    });
    this.boxes = this.cards.map((card) => card.getBBox());
    this.loops = view.loops.map((loop) => {
      const frame = part(`loop${loop.id}`);
      return { ...loop, frame, box: frame.querySelector("path").getBBox(), folded: false };
    });
    this.squeezer = new Squeezer(drawing);
    this.overlay = drawing.appendChild(svg("g"));
    this.marks = new Map();
    this.camera = new Camera(root, root.appendChild(svg("g", { class: "stage" }, drawing)));
    root.addEventListener("focusin", ({ target }) => {
      if (target.matches(":focus-visible")) this.camera.reveal(target);
    });
    this.#redraw();
  }

  fit(legibly) {
    this.camera.fit(this.width, this.height + this.squeezer.moved(0), legibly);
  }

  /** Puts a badge on the card of each remark's ops. Where they meet, an earlier remark wins. */
  mark(remarks) {
    this.marks = new Map();
    for (const { severity, ops } of [...remarks].reverse()) {
      for (const op of ops) this.marks.set(this.view.ops[op].card, severity);
    }
    this.cards.forEach((card, index) =>
      card.classList.toggle("faulty", this.marks.get(index) === "error"),
    );
    this.#redraw();
  }

  /** Dims all but the cards and links that pass the tests; with none, nothing. */
  spotlight(onCard, onLink) {
    const dim = (elements, test) =>
      elements.forEach((element, index) => element.classList.toggle("dim", !!test && !test(index)));
    dim(this.cards, onCard);
    dim(this.links, onLink);
  }

  /** Outlines a card, or none, and brings it into sight. */
  select(card) {
    this.cards.forEach((element, index) => element.classList.toggle("selected", index === card));
    if (card == null) return;
    const hiding = this.loopsAround(card).filter((loop) => loop.folded);
    if (hiding.length) this.fold(hiding, false);
    this.camera.reveal(this.cards[card]);
    if (this.cards.includes(document.activeElement)) this.cards[card].focus();
  }

  /** Outermost first. */
  loopsAround(card) {
    return this.loops.filter((loop) => loop.first <= card && card <= loop.last);
  }

  fold(loops, folded) {
    for (const loop of loops) loop.folded = folded;
    this.#redraw();
  }

  #redraw() {
    const coverOf = (card) => this.loopsAround(card).find((loop) => loop.folded);
    const isCover = (loop) => coverOf(loop.first) === loop;
    const isOpen = (loop) => {
      const around = this.loopsAround(loop.first);
      return !around.slice(0, around.indexOf(loop) + 1).some((each) => each.folded);
    };
    this.squeezer.squeeze(this.loops.filter(isCover).map((loop) => loop.box));
    this.cards.forEach((card, index) => card.classList.toggle("hidden", !!coverOf(index)));
    this.view.links.forEach(({ tail, head }, index) => {
      const within = !!coverOf(tail) && coverOf(tail) === coverOf(head);
      this.links[index].classList.toggle("hidden", within);
    });
    for (const loop of this.loops) loop.frame.classList.toggle("hidden", !isOpen(loop));
    const marks = [...this.marks].filter(([card]) => !coverOf(card));
    withChildren(
      this.overlay,
      this.loops.filter(isOpen).map((loop) => this.#handle(loop)),
      this.loops.filter(isCover).map((loop) => this.#cover(loop)),
      marks.map(([card, severity]) => this.#badge(this.boxes[card], severity)),
    );
  }

  #handle(loop) {
    const [x, y] = [loop.box.x + loop.box.width - 44, this.squeezer.moved(loop.box.y) + 6];
    return this.#control(loop, "handle", [
      svg("rect", { x, y, width: 36, height: 16, rx: 8 }),
      svg("text", { x: x + 18, y: y + 11.5 }, "fold"),
    ]);
  }

  #cover(loop) {
    const { x, width } = loop.box;
    const y = this.squeezer.moved(loop.box.y);
    const inside = this.view.cards.slice(loop.first, loop.last + 1);
    const ops = inside.reduce((sum, card) => sum + card.ops.length, 0);
    const marks = inside.map((_, index) => this.marks.get(loop.first + index));
    const worst = Object.keys(SIGNS).find((severity) => marks.includes(severity));
    return this.#control(loop, "cover", [
      svg("rect", { x, y, width, height: FOLDED_HEIGHT, rx: 12 }),
      svg("text", { x: x + width / 2, y: y + 20, class: "title" }, loop.title),
      svg("text", { x: x + width / 2, y: y + 35 }, `${counted(ops, "op")}, folded`),
      worst && this.#badge(loop.box, worst),
    ]);
  }

  #control(loop, kind, shapes) {
    const attributes = { class: kind, "data-loop": loop.id, "aria-expanded": !loop.folded };
    return pressable(svg("g", attributes, shapes), loop.title, () => {
      this.fold([loop], !loop.folded);
      this.overlay.querySelector(`[data-loop="${loop.id}"]`).focus();
    });
  }

  #badge(box, severity) {
    const transform = `translate(${box.x + box.width} ${this.squeezer.moved(box.y)})`;
    const shape =
      severity === "error" ? svg("path", { d: "M0,-10 L10,7 H-10 z" }) : svg("circle", { r: 7 });
    const sign = svg("text", { y: severity === "error" ? 5 : 3.5 }, SIGNS[severity]);
    return svg("g", { class: `badge ${severity}`, transform }, shape, sign);
  }
}
