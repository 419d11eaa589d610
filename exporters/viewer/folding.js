// Folding loops in a picture that is already laid out.
//
// A loop has its rows to itself, so folding it is a matter of squeezing one horizontal band of the
// picture, moving up what lies below, and covering the band. Any set of loops folds this way.

const FOLDED_HEIGHT = 46;
const POINT = /(-?[\d.]+),(-?[\d.]+)/g;

class Squeezer {
  /** Remembers where everything in `drawing` is now. */
  constructor(drawing) {
    this.shapes = [];
    for (const attribute of ["d", "points", "y"]) {
      for (const element of drawing.querySelectorAll(`[${attribute}]`)) {
        this.shapes.push({ element, attribute, original: element.getAttribute(attribute) });
      }
    }
    this.bands = [];
  }

  /** Squeezes these bands, which must not overlap, and no others. */
  squeeze(bands) {
    this.bands = bands;
    for (const { element, attribute, original } of this.shapes) {
      const moved =
        attribute === "y"
          ? this.moved(Number(original))
          : original.replace(POINT, (_, x, y) => `${x},${this.moved(Number(y))}`);
      element.setAttribute(attribute, moved);
    }
  }

  /** Where a height of the original picture is now. */
  moved(y) {
    const saved = (band) => {
      const share = Math.min(Math.max((y - band.y) / band.height, 0), 1);
      return share * (band.height - FOLDED_HEIGHT);
    };
    return this.bands.reduce((rest, band) => rest - saved(band), y);
  }
}
