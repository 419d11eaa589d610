// The Gantt charts, which come drawn. A bar's `data-op` is the number of its op.

class Schedule {
  /** `open` is called with the op of a bar that is clicked. */
  constructor(element, open) {
    this.element = element;
    this.bars = programs.flatMap((program) =>
      $$(`[data-program="${program.name}"] [data-op]`, element).map((bar) => ({
        bar,
        op: program.ops[bar.dataset.op],
      })),
    );
    for (const [first, ...others] of grouped(this.bars, ({ op }) => op)) {
      const action = () => open(first.op);
      pressable(first.bar, first.op.label, action);
      for (const { bar } of others) bar.addEventListener("click", action);
    }
  }

  /** Scrolls to a selected bar, unless one is in sight. */
  revealSelection() {
    const port = this.element.getBoundingClientRect();
    const inSight = (bar) => {
      const { left, right, top, bottom } = bar.getBoundingClientRect();
      return right > port.left && left < port.right && top >= port.top && bottom <= port.bottom;
    };
    const bars = $$(".selected", this.element);
    if (!bars.some(inSight)) bars[0]?.scrollIntoView({ block: "center", inline: "center" });
  }

  /** Dims the bars of all other ops; with none, nothing. */
  mark(ops) {
    const chosen = new Set(programs.flatMap((program) => within(program, ops)));
    for (const { bar, op } of this.bars) {
      bar.classList.toggle("selected", chosen.has(op));
      bar.classList.toggle("dim", chosen.size > 0 && !chosen.has(op));
    }
  }
}
