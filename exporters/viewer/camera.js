// Zooming and panning a picture. It lies in an element that scrolls, so it cannot get out of sight.

const ZOOM = { least: 0.02, legible: 0.9, natural: 1, most: 4 };
const CLEARANCE = 18;

class Camera {
  scale = 1;
  #bounds = { x: 0, y: 0, width: 1, height: 1 };
  #zoomedByHand = false;

  /** `picture` is the SVG in the scrolling element `port`. */
  constructor(port, picture) {
    Object.assign(this, { port, picture });
    port.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    picture.addEventListener("pointerdown", (event) => this.#drag(event));
  }

  /** Takes a picture with new bounds. Until the user zooms, it fits the width if that is legible. */
  frame(bounds) {
    const across = this.port.clientWidth / bounds.width;
    this.#bounds = bounds;
    this.picture.setAttribute("viewBox", [bounds.x, bounds.y, bounds.width, bounds.height]);
    this.#resize(this.#zoomedByHand ? this.scale : clamp(across, ZOOM.legible, ZOOM.natural));
  }

  /** Where a point of the picture is, from the port's upper left corner. */
  onScreen({ x, y }) {
    const { left, top } = this.#origin();
    return { x: left + x * this.scale, y: top + y * this.scale };
  }

  /** Scrolls a point of the picture to that place on the screen, as far as it will go. */
  bring(point, place) {
    const now = this.onScreen(point);
    this.port.scrollBy(now.x - place.x, now.y - place.y);
  }

  get centre() {
    return { x: this.port.clientWidth / 2, y: this.port.clientHeight / 2 };
  }

  zoom(factor, place = this.centre) {
    const { left, top } = this.#origin();
    const point = { x: (place.x - left) / this.scale, y: (place.y - top) / this.scale };
    this.#zoomedByHand = true;
    this.#resize(this.scale * factor);
    this.bring(point, place);
  }

  fit() {
    const { offsetWidth, offsetHeight } = this.port;
    const { width, height } = this.#bounds;
    const whole = Math.min((offsetWidth - 2) / width, (offsetHeight - 2) / height, ZOOM.natural);
    this.zoom(whole / this.scale);
  }

  /** Whether any of the box is in sight. */
  sees(box) {
    const [{ x, y }, { clientWidth, clientHeight }] = [this.onScreen(box), this.port];
    const [right, bottom] = [x + box.width * this.scale, y + box.height * this.scale];
    return right > 0 && x < clientWidth && bottom > 0 && y < clientHeight;
  }

  /** Brings a box to the middle, on each axis along which it is not wholly in sight. */
  reveal(box) {
    const { x, y } = this.onScreen(box);
    const shift = (start, length, room) => {
      const end = start + length * this.scale;
      return start >= CLEARANCE && end <= room - CLEARANCE ? 0 : (start + end - room) / 2;
    };
    const { clientWidth, clientHeight } = this.port;
    this.port.scrollBy(shift(x, box.width, clientWidth), shift(y, box.height, clientHeight));
  }

  /** Zooms out, if the box is too large for the port and its text stays legible. */
  makeRoomFor(box) {
    const room = (length) => length - 2 * CLEARANCE;
    const { clientWidth, clientHeight } = this.port;
    const fitting = Math.min(room(clientWidth) / box.width, room(clientHeight) / box.height);
    this.#resize(Math.min(this.scale, Math.max(fitting, ZOOM.legible)));
  }

  /** Zooms in on a box, if text is too small to read. */
  makeLegible(box) {
    if (this.scale >= ZOOM.legible) return;
    this.#zoomedByHand = false;
    this.frame(this.#bounds);
    this.bring({ x: middle(box), y: box.y + box.height / 2 }, this.centre);
  }

  #origin() {
    const [inner, outer] = [this.picture, this.port].map((each) => each.getBoundingClientRect());
    return {
      left: inner.left - outer.left - this.#bounds.x * this.scale,
      top: inner.top - outer.top - this.#bounds.y * this.scale,
    };
  }

  #resize(scale) {
    this.scale = clamp(scale, ZOOM.least, ZOOM.most);
    this.picture.setAttribute("width", this.#bounds.width * this.scale);
    this.picture.setAttribute("height", this.#bounds.height * this.scale);
  }

  /** Browsers report a pinch as the wheel with Ctrl. */
  #wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = this.port.getBoundingClientRect();
    const pixels = event.deltaY * (event.deltaMode ? 32 : 1);
    const factor = Math.exp(-pixels / (Math.abs(pixels) < 50 ? 100 : 500));
    this.zoom(factor, { x: event.clientX - left, y: event.clientY - top });
  }

  #drag(last) {
    if (last.button || last.pointerType === "touch") return; // a finger scrolls by itself
    const listening = new AbortController();
    const { signal } = listening;
    const move = (event) => {
      const [right, down] = [event.clientX - last.clientX, event.clientY - last.clientY];
      if (!this.picture.hasPointerCapture(event.pointerId) && Math.hypot(right, down) < 4) return;
      this.picture.setPointerCapture(event.pointerId); // from here on it is no click on a card
      this.port.scrollBy(-right, -down);
      last = event;
    };
    addEventListener("pointermove", move, { signal });
    for (const end of ["pointerup", "pointercancel"]) {
      addEventListener(end, () => listening.abort(), { signal });
    }
  }
}
