// Which sections of a picture are folded.
//
// A section is a loop, a function or a stretch of the script. It holds rows of cards, and other
// sections. One that is too long to look through is cut into pieces, which are sections too, so a
// program of any length is a tree in which few boxes lead to any card.

const BOXES = { atFirst: 140, tidy: 400, most: 1500 };
const PIECE = { rows: 25, pieces: 10, uncut: 40 };

const isSection = (part) => !!part.parts;

class Outline {
  /** Every section but the root, outer ones first. */
  sections = [];
  #parents = new Map();

  constructor({ outline, cards }) {
    const long = cards.length > BOXES.atFirst;
    const read = ({ parts, look, ...section }) => {
      const inside = parts.map((part) => (isSection(part) ? read(part) : pick(cards, part)));
      return this.#section(
        { ...section, look: data.looks[look] },
        long ? this.#cut(inside) : inside,
      );
    };
    this.root = read(outline);
    this.sections.reverse().shift();
    if (!long) return;
    const calls = (card) => sum(card.ops, (op) => op.count);
    this.foldAll();
    this.unfoldFor([cards[0], ...[...cards].sort((a, b) => calls(b) - calls(a))], BOXES.atFirst);
  }

  /** The sections around a card or a section, outermost first. */
  around(part) {
    const parent = this.#parents.get(part);
    return parent === this.root ? [] : [...this.around(parent), parent];
  }

  /** The card itself, or the folded section that stands for it. */
  shownFor(card) {
    return this.around(card).find((section) => section.folded) ?? card;
  }

  foldAll() {
    for (const section of this.sections) section.folded = true;
  }

  /** Shows these cards, in their order until there would be too many boxes. True on a change. */
  unfoldFor(cards, limit = BOXES.most) {
    let [boxes, changed] = [this.#boxes(this.root), false];
    for (const card of cards) {
      const hiding = this.around(card).filter((section) => section.folded);
      if (!hiding.length) continue;
      for (const section of hiding) section.folded = false;
      boxes += this.#boxes(hiding[0]) - 1;
      changed = true;
      if (boxes > limit) break;
    }
    return changed;
  }

  /** As `unfoldFor`, but first folds the pieces that earlier visits have left open, if many. */
  visit(cards) {
    if (cards.every((card) => this.shownFor(card) === card)) return false;
    if (this.#boxes(this.root) > BOXES.tidy) {
      for (const section of this.sections) section.folded ||= section.kind === "piece";
    }
    return this.unfoldFor(cards, BOXES.tidy);
  }

  #boxes(part) {
    if (!isSection(part)) return part.length;
    return part.folded ? 1 : sum(part.parts, (each) => this.#boxes(each));
  }

  #cut(parts) {
    const look = { ...data.looks[recorded.outline.look], dashed: true };
    for (let size = PIECE.rows; parts.length > PIECE.uncut; size = PIECE.pieces) {
      const whole = parts;
      parts = Array.from({ length: Math.ceil(whole.length / size) }, (_, index) =>
        this.#section(
          { kind: "piece", look, lines: [] },
          whole.slice(index * size, (index + 1) * size),
        ),
      );
    }
    return parts;
  }

  #section(description, parts) {
    const cards = parts.flatMap((part) => (isSection(part) ? part.cards : part));
    const ops = cards.flatMap((card) => card.ops);
    const section = { ...description, parts, cards, ops, folded: false };
    section.title ??= pieceTitle(ops);
    // A frame for cards that run only now and then has only its mark.
    if (!section.title) [section.title, section.mark] = [section.mark ?? "", ""];
    section.start = smallest(ops, (op) => op.index);
    parts.flat().forEach((part, at, all) => {
      this.#parents.set(part, section);
      // For the order of the Tab key. A card without ops goes with the part before it.
      part.start ??= part.ops[0]?.index ?? all[at - 1]?.start ?? section.start;
    });
    this.sections.push(section);
    return section;
  }
}

function pieceTitle(ops) {
  const [sites, ...elsewhere] = grouped(
    ops.map((op) => op.site).filter(Boolean),
    (site) => site.file,
  );
  if (!sites) return counted(ops.length, "op");
  sites.sort((a, b) => a.line - b.line);
  const to = sites.at(-1).line > sites[0].line ? `–${sites.at(-1).line}` : "";
  return placeOf(sites[0]) + to + (elsewhere.length ? ", …" : "");
}
