// The controls of a table that has more rows than it shows.

import { count, fill } from "./text.js";

const typingPause = 150; // ms

// onTyped calls act when the reader pauses.
export function onTyped(input, act) {
  let typing;
  input.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(act, typingPause);
  });
}

// Pager works a section's nav element. It calls refresh when its offset has changed.
export class Pager {
  offset = 0;

  constructor(section, rows, refresh) {
    [this.place, this.previous, this.next] = section.querySelector("nav").children;
    this.rows = rows;
    this.refresh = refresh;
    this.previous.hidden = this.next.hidden = true;
    this.previous.addEventListener("click", () => this.turnTo(this.offset - rows));
    this.next.addEventListener("click", () => this.turnTo(this.offset + rows));
  }

  turnTo(offset) {
    this.offset = Math.max(offset, 0);
    this.refresh();
  }

  // turnBack goes to the last page if the offset is past the end, and reports whether it did.
  turnBack(total) {
    const past = this.offset > 0 && this.offset >= total;
    if (past) this.turnTo(Math.floor((total - 1) / this.rows) * this.rows);
    return past;
  }

  range(total) {
    return `${count(this.offset + 1)}–${count(Math.min(this.offset + this.rows, total))} of ${count(total)}`;
  }

  show(total, text) {
    fill(this.place, text);
    this.previous.disabled = this.offset === 0;
    this.next.disabled = this.offset + this.rows >= total;
    this.previous.hidden = this.next.hidden = this.previous.disabled && this.next.disabled;
  }
}
