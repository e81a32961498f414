// Marking a part of a picture, by pointer or by keys. A box is in shares of the picture's sides.

const STEP = 0.05;
const SMALLEST = 0.03; // less is a click
const KEYS_REST_MS = 250;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const within = (value, low, high) => Math.min(Math.max(value, low), high);

export class BoxPicker {
  box = null; // [x, y, width, height]

  constructor(frame, outline, changed) {
    Object.assign(this, { frame, outline, changed });
    frame.onpointerdown = (event) => this.#drag(event);
    frame.onkeydown = (event) => this.#press(event);
  }

  set(box) {
    this.box = box;
    this.#draw(box);
  }

  #draw(box) {
    this.outline.hidden = !box;
    const [left, top, width, height] = (box ?? []).map((share) => `${share * 100}%`);
    if (box) Object.assign(this.outline.style, { left, top, width, height });
  }

  #drag(down) {
    const { frame } = this;
    const { left, top, width, height } = frame.getBoundingClientRect();
    const at = (event) => [
      within((event.clientX - left) / width, 0, 1),
      within((event.clientY - top) / height, 0, 1),
    ];
    const upTo = (event) => {
      const [[x, y], [u, v]] = [at(down), at(event)];
      return [Math.min(x, u), Math.min(y, v), Math.abs(x - u), Math.abs(y - v)];
    };
    frame.setPointerCapture(down.pointerId);
    frame.onpointermove = (event) => this.#draw(upTo(event));
    frame.onpointerup = frame.onpointercancel = (event) => {
      frame.onpointermove = frame.onpointerup = frame.onpointercancel = null;
      const box = upTo(event);
      const meant = event.type === "pointerup" && Math.min(box[2], box[3]) >= SMALLEST;
      this.set(meant ? box : this.box);
      if (meant) this.changed();
    };
  }

  #press(event) {
    if (event.key === "Escape") {
      this.set(null);
    } else if (event.key in ARROWS) {
      const [across, down] = ARROWS[event.key].map((sign) => sign * STEP);
      const [x, y, width, height] = this.box ?? [0.25, 0.25, 0.5, 0.5];
      this.set(
        event.shiftKey
          ? [x, y, within(width + across, STEP, 1 - x), within(height + down, STEP, 1 - y)]
          : [within(x + across, 0, 1 - width), within(y + down, 0, 1 - height), width, height],
      );
    } else {
      return;
    }
    event.preventDefault();
    clearTimeout(this.resting);
    this.resting = setTimeout(this.changed, KEYS_REST_MS);
  }
}
