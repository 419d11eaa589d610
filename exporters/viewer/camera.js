// Panning and zooming an SVG.

const ZOOM = { least: 0.02, most: 8, legible: 0.9, fitted: 1.5 };
const MARGIN = 16;

class Camera {
  x = 0;
  y = 0;
  scale = 1;

  /** Moves `stage`, a group in `root`. */
  constructor(root, stage) {
    Object.assign(this, { root, stage });
    root.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    root.addEventListener("pointerdown", (event) => event.button || this.#drag(event));
  }

  pan(right, down) {
    this.#place(this.x + right, this.y + down, this.scale);
  }

  zoom(factor, x = this.root.clientWidth / 2, y = this.root.clientHeight / 2) {
    const scale = Math.min(Math.max(this.scale * factor, ZOOM.least), ZOOM.most);
    const by = scale / this.scale;
    this.#place(x - (x - this.x) * by, y - (y - this.y) * by, scale);
  }

  /** Shows all of a picture of this size or, if `legibly` and it is too tall for that, its top. */
  fit(width, height, legibly) {
    const { clientWidth, clientHeight } = this.root;
    const [across, down] = [
      (clientWidth - 2 * MARGIN) / width,
      (clientHeight - 2 * MARGIN) / height,
    ];
    const wanted = Math.min(across, legibly ? Math.max(down, ZOOM.legible) : down, ZOOM.fitted);
    const scale = Math.max(wanted, ZOOM.least);
    this.#place((clientWidth - width * scale) / 2, MARGIN, scale);
  }

  /** Brings an element to the middle, on each axis along which it is not wholly in sight. */
  reveal(element) {
    const [inner, outer] = [element, this.root].map((each) => each.getBoundingClientRect());
    const shift = (low, high) =>
      inner[low] >= outer[low] && inner[high] <= outer[high]
        ? 0
        : (outer[low] + outer[high] - inner[low] - inner[high]) / 2;
    this.pan(shift("left", "right"), shift("top", "bottom"));
  }

  #place(x, y, scale) {
    Object.assign(this, { x, y, scale });
    this.stage.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  }

  #wheel(event) {
    event.preventDefault();
    const { left, top } = this.root.getBoundingClientRect();
    const pixels = event.deltaY * (event.deltaMode ? 32 : 1);
    const pinching = event.ctrlKey && Math.abs(pixels) < 50;
    this.zoom(
      Math.exp(-pixels / (pinching ? 100 : 500)),
      event.clientX - left,
      event.clientY - top,
    );
  }

  #drag(last) {
    const listening = new AbortController();
    const { signal } = listening;
    const move = (event) => {
      const [right, down] = [event.clientX - last.clientX, event.clientY - last.clientY];
      if (!this.root.hasPointerCapture(event.pointerId) && Math.hypot(right, down) < 4) return;
      this.root.setPointerCapture(event.pointerId); // from here on it is no click on a card
      this.pan(right, down);
      last = event;
    };
    addEventListener("pointermove", move, { signal });
    for (const end of ["pointerup", "pointercancel"]) {
      addEventListener(end, () => listening.abort(), { signal });
    }
  }
}
