// Marking a part of a picture, by pointer or by keys. A box is in shares of the picture's sides.

const STEP = 0.05;
const SMALLEST = 0.03; // a thinner box was drawn by mistake
const CLICK_PIXELS = 3; // a pointer may move this far in a click
const FIRST_BOX = [0.25, 0.25, 0.5, 0.5];
const KEYS_REST_MS = 250;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const within = (value, low, high) => Math.min(Math.max(value, low), high);

/** The box with these two opposite corners. */
function between([x, y], [u, v]) {
  return [Math.min(x, u), Math.min(y, v), Math.abs(x - u), Math.abs(y - v)];
}

function moved([x, y, width, height], [across, down]) {
  return [within(x + across, 0, 1 - width), within(y + down, 0, 1 - height), width, height];
}

function shifted([x, y], [across, down]) {
  return [within(x + across, 0, 1), within(y + down, 0, 1)];
}

/** `corner` is, for example, "top left". The opposite one stays where it is. */
function resized([x, y, width, height], corner, shift) {
  const [heldX, fixedX] = corner.includes("left") ? [x, x + width] : [x + width, x];
  const [heldY, fixedY] = corner.includes("top") ? [y, y + height] : [y + height, y];
  return between([fixedX, fixedY], shifted([heldX, heldY], shift));
}

export class BoxPicker {
  box = null; // [x, y, width, height]

  /** `outline` lies in `frame`, and holds a handle for each corner, named by `data-corner`. */
  constructor(frame, outline, changed) {
    Object.assign(this, { frame, outline, changed });
    frame.onpointerdown = (event) => this.#drag(event);
    frame.onkeydown = (event) => this.#press(event);
  }

  set(box) {
    clearTimeout(this.resting);
    this.box = box;
    this.#draw(box);
  }

  toggle() {
    this.set(this.box ? null : FIRST_BOX);
    this.changed();
  }

  #draw(box) {
    this.outline.hidden = !box;
    const [x, y, width, height] = box ?? [0, 0, 1, 1];
    for (const [name, share] of Object.entries({ x, y, width, height })) {
      this.frame.style.setProperty(`--${name}`, `${share * 100}%`);
    }
  }

  /** A drag on a corner resizes the box, one inside it moves it, and any other draws a new one. */
  #drag(down) {
    if (!down.isPrimary || down.button !== 0) return;
    const { frame, box: before } = this;
    const { left, top, width, height } = frame.getBoundingClientRect();
    const start = shifted([0, 0], [(down.clientX - left) / width, (down.clientY - top) / height]);
    const { corner } = down.target.dataset;
    let isDrag = false;
    const boxAt = (event) => {
      const shift = [(event.clientX - down.clientX) / width, (event.clientY - down.clientY) / height];
      if (corner) return resized(before, corner, shift);
      if (this.outline.contains(down.target)) return moved(before, shift);
      return between(start, shifted(start, shift));
    };
    frame.setPointerCapture(down.pointerId);
    frame.onpointermove = (event) => {
      if (!event.isPrimary) return;
      isDrag ||= Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > CLICK_PIXELS;
      if (isDrag) this.#draw(boxAt(event));
    };
    // The browser cancels a touch that it takes for a scroll.
    frame.onpointerup = frame.onpointercancel = (event) => {
      if (!event.isPrimary) return;
      frame.onpointermove = frame.onpointerup = frame.onpointercancel = null;
      const box = boxAt(event);
      if (event.type === "pointerup" && isDrag && Math.min(box[2], box[3]) >= SMALLEST) {
        this.set(box);
        this.changed();
      } else {
        this.#draw(this.box);
      }
    };
  }

  #press(event) {
    if (event.key === "Escape") {
      this.set(null);
    } else if (event.key in ARROWS) {
      const [across, down] = ARROWS[event.key].map((sign) => sign * STEP);
      const [x, y, width, height] = this.box ?? FIRST_BOX;
      this.set(
        event.shiftKey
          ? [x, y, within(width + across, STEP, 1 - x), within(height + down, STEP, 1 - y)]
          : moved([x, y, width, height], [across, down]),
      );
    } else {
      return;
    }
    event.preventDefault();
    this.resting = setTimeout(this.changed, KEYS_REST_MS);
  }
}
