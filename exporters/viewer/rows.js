// A list of buttons, however long: only a window of it has elements, and it is one stop for Tab.

const PAGE = 100;

class Rows {
  element = html("div", { class: "rows", onkeydown: (event) => this.#key(event) });
  #buttons = new Map();

  /** `open` is called with the entry that is pressed. */
  constructor(entries, open) {
    Object.assign(this, { entries, open });
    this.#window(0, PAGE);
  }

  /** Marks the entry at this index, or none for -1, and scrolls to it. */
  setCurrent(index) {
    const hadFocus = this.element.contains(document.activeElement);
    const row = index < 0 ? null : this.#row(index);
    for (const each of this.#buttons.values()) each.ariaCurrent = each === row ? "true" : null;
    if (!row) return;
    this.#makeTabStop(row);
    row.scrollIntoView({ block: "nearest" });
    if (hadFocus) row.focus();
  }

  focus(index) {
    if (!this.entries.length) return;
    const row = this.#row(clamp(index, 0, this.entries.length - 1));
    this.#makeTabStop(row);
    row.focus();
  }

  #row(index) {
    if (!this.#buttons.has(index)) this.#window(index - PAGE / 2, index + PAGE / 2);
    return this.#buttons.get(index);
  }

  #makeTabStop(row) {
    for (const each of this.#buttons.values()) each.tabIndex = each === row ? 0 : -1;
  }

  #window(start, stop) {
    [start, stop] = [Math.max(start, 0), Math.min(stop, this.entries.length)];
    this.#buttons = new Map(
      this.entries.slice(start, stop).map((entry, offset) => {
        const row = button(`row ${entry.kind ?? ""}`, () => this.open(entry), entry.row());
        row.dataset.index = start + offset;
        return [start + offset, row];
      }),
    );
    this.#makeTabStop(this.#buttons.get(start));
    const more = (count, words, from, to, next) => {
      const onclick = () => {
        this.#window(from, to);
        this.focus(next);
      };
      const attributes = { class: "more", tabindex: -1, onclick };
      return count && html("button", attributes, `Show more (${number(count)} ${words})`);
    };
    withChildren(
      this.element,
      more(start, "before", start - PAGE, stop, start - 1),
      [...this.#buttons.values()],
      more(this.entries.length - stop, "left", start, stop + PAGE, stop),
    );
  }

  #key(event) {
    const at = Number(event.target.dataset.index);
    const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: Infinity }[event.key];
    if (to === undefined || Number.isNaN(at)) return;
    event.preventDefault();
    this.focus(to);
  }
}
