// One program's picture on the page, with the marks on it.

class Pane {
  #layout = null;
  #size = "";
  /** For each card and section that is shown: its box or frame, and its element. */
  #shown = new Map();
  #arrows = [];
  #rings = svg("g");
  #badges = svg("g");
  #marks = { selected: [], related: [], lit: null, comparing: false };

  /** `on` has the handlers `card` and `arrays`. Nothing is drawn until the pane is visible. */
  constructor(element, program, on) {
    Object.assign(this, { element, program, on, outline: new Outline(program) });
    const port = $(".port", element);
    this.camera = new Camera(port, port.appendChild(svg("svg")));
    new ResizeObserver(() => this.refresh()).observe(element);
  }

  get visible() {
    return !!this.element.offsetParent;
  }

  /** Lays the picture out for the pane's size, if that has changed. */
  refresh() {
    const size = `${this.element.offsetWidth} ${this.element.offsetHeight}`;
    if (!this.visible || size === this.#size) return;
    this.#size = size;
    this.#redraw(this.#inSight());
    this.#revealSelection();
  }

  /** `selected` and `related` are ops. If there is a `lit`, all but its `ops` and `names` dim. */
  mark(marks) {
    this.#marks = marks;
    if (this.#layout) this.#applyMarks();
  }

  /** Unfolds what hides these ops, and brings one of them into sight at a legible size. */
  show(ops) {
    const cards = unique(ops.map((op) => op.card));
    if (!cards.length) return;
    const hadFocus = document.activeElement.matches(".card") && this.#hasFocus();
    if (this.outline.visit(cards)) this.#redraw(this.#inSight());
    const card = cards.find((each) => this.#sees(each)) ?? cards[0];
    const { place, element } = this.#shownFor(card);
    this.camera.makeLegible(place);
    this.camera.reveal(place);
    if (hadFocus) element.focus({ preventScroll: true });
  }

  /** Scrolls to the first of these ops, unless one is in sight. Unfolds nothing. */
  glanceAt(ops) {
    const shown = unique(ops.map((op) => this.#shownFor(op.card).place));
    if (shown.length && !shown.some((box) => this.camera.sees(box))) this.camera.reveal(shown[0]);
  }

  /** Zooms about the selection, if that is in sight. */
  zoom(factor) {
    const box = this.#selection && this.#sees(this.#selection) && this.#shownFor(this.#selection);
    const centre = box && { x: middle(box.place), y: box.place.y + box.place.height / 2 };
    this.camera.zoom(factor, centre ? this.camera.onScreen(centre) : undefined);
    if (box) this.#revealSelection();
  }

  /** Folds the section around the selection, or unfolds what hides it. False if there is none. */
  toggleAroundSelection() {
    const around = this.#selection ? this.outline.around(this.#selection) : [];
    const section = around.find((each) => each.folded) ?? around.at(-1);
    if (section) this.#toggle(section);
    this.#revealSelection();
    return !!section;
  }

  foldAll(folded) {
    const anchor = this.#inSight();
    if (folded) this.outline.foldAll();
    else this.outline.unfoldFor([this.#selection, ...this.program.cards].filter(Boolean));
    this.#redraw(anchor);
    this.#revealSelection();
  }

  get #selection() {
    return this.#marks.selected[0]?.card;
  }

  #hasFocus() {
    return this.camera.picture.contains(document.activeElement);
  }

  #shownFor(part) {
    return this.#shown.get(this.outline.shownFor(part));
  }

  #sees(card) {
    return this.camera.sees(this.#shownFor(card).place);
  }

  /** The first card or folded section in sight. */
  #inSight() {
    return [...(this.#layout?.boxes.values() ?? [])].find((box) => this.camera.sees(box))?.part;
  }

  #revealSelection() {
    if (!this.#selection) return;
    const { place } = this.#shownFor(this.#selection);
    this.camera.makeRoomFor(place);
    this.camera.reveal(place);
  }

  #toggle(section) {
    const [hadFocus, sawSelection] = [
      this.#hasFocus(),
      this.#selection && this.#sees(this.#selection),
    ];
    section.folded = !section.folded;
    this.#redraw(section);
    const { place, element } = this.#shown.get(section);
    if (section.folded) this.camera.reveal(place);
    if (sawSelection) this.#revealSelection();
    if (hadFocus) element.focus({ preventScroll: true });
  }

  /** The `anchor`, a card or a section, stays where it is on the screen. */
  #redraw(anchor) {
    const { camera } = this;
    const at = anchor && camera.onScreen({ x: 0, y: this.#shown.get(anchor).place.y });
    const fitted =
      this.#layout && this.#layout.bounds.width * camera.scale <= camera.port.clientWidth;
    this.#layout = layOut(this.outline, this.program.links, camera.port.clientWidth);
    this.#draw();
    camera.frame(this.#layout.bounds);
    const x = at && !fitted ? clamp(at.x, 0, camera.port.clientWidth) : camera.centre.x;
    camera.bring({ x: 0, y: anchor ? this.#shownFor(anchor).place.y : 0 }, { x, y: at?.y ?? 0 });
    this.#applyMarks();
  }

  #draw() {
    const { boxes, frames, routes } = this.#layout;
    const control = (place, element) => {
      const { part } = place;
      const action = () => (isSection(part) ? this.#toggle(part) : this.#open(part));
      return [part, { place, element: pressable(element, part.title, action) }];
    };
    this.#shown = new Map([
      ...frames.map((frame) => control(frame, drawHandle(frame))),
      ...[...boxes.values()].map((box) => control(box, drawBox(box, this.on.arrays))),
    ]);
    const arraysOf = ({ labels }) => unique(labels.flatMap((label) => label.arrays));
    const arrow = (arrays, draw) => ({ arrays, element: draw(() => this.on.arrays(arrays)) });
    const lines = routes.map((route) => arrow(arraysOf(route), (open) => drawRoute(route, open)));
    const labels = routes.flatMap((route) =>
      route.tags.map((tag) =>
        arrow(tag.arrays ?? arraysOf(route), (open) => drawLabel(tag, route.side, open)),
      ),
    );
    this.#arrows = [...lines, ...labels];
    // The Tab key follows the order of the elements, which is therefore the program's.
    const inOrder = [...this.#shown].map(([part, { element }]) => [part.start, element]);
    inOrder.sort(([a], [b]) => a - b);
    withChildren(
      this.camera.picture,
      frames.map(drawFrame),
      this.#rings,
      this.#arrows.map(({ element }) => element),
      inOrder.map(([, element]) => element),
      this.#badges,
    );
  }

  /** A card without ops is a function's call of itself, or stands for an array. */
  #open(card) {
    const isCalled = (section) => section.kind === "function" && section.title === card.title;
    const called = card.kind === "recursion" && this.outline.around(card).findLast(isCalled);
    if (called) this.on.card(called.ops[0].card);
    else if (card.ops.length) this.on.card(card);
    else if (card.arrays.length) this.on.arrays(card.arrays);
  }

  #applyMarks() {
    const { selected, related, lit, comparing } = this.#marks;
    const partsOf = (ops) => new Set(ops.map((op) => this.outline.shownFor(op.card)));
    const [chosen, near, bright] = [selected, related, lit?.ops ?? []].map(partsOf);
    const isLit = (arrays = []) => arrays.some((array) => lit.names?.has(array));
    const isBright = (part) => (part.ops.length ? bright.has(part) : isLit(part.arrays));
    const [rings, badges] = [[], []];
    for (const [part, box] of this.#layout.boxes) {
      const own = badgesFor(part, comparing);
      const { classList } = this.#shown.get(part).element;
      classList.toggle("selected", chosen.has(part));
      const dim = classList.toggle("dim", !!lit && !chosen.has(part) && !isBright(part));
      for (const kind of ["error", "warning"]) classList.toggle(kind, own[0]?.kind === kind);
      if (near.has(part)) rings.push(drawRing(box, chosen.has(part) ? "" : "related"));
      badges.push(svg("g", { class: dim ? "dim" : null }, drawBadges(box, own)));
    }
    withChildren(this.#rings, rings);
    withChildren(this.#badges, badges);
    for (const { arrays, element } of this.#arrows) {
      element.classList.toggle("dim", !!lit && !isLit(arrays));
    }
  }
}
