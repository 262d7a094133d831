// The marks of a sweep's charts. They are painted on a canvas, since 10,000 elements a chart would stall the page.

import { el } from "./dom.js";
import { lineStyle } from "./palette.js";
import { themeColour } from "./theme.js";

const KEY_SIZE = 16;
// From this many on, dots are smaller and fainter, so that it shows where they are dense.
const CROWD = 500;

// In the order of painting, so that the few lie on top of the many.
const PAINTERS = {
  trial(pen, x, y, isCrowded) {
    pen.globalAlpha = isCrowded ? 0.35 : 0.7;
    pen.arc(x, y, isCrowded ? 2 : 3.5, 0, 2 * Math.PI);
    pen.fill();
  },
  bad(pen, x, y) {
    for (const side of [-3.5, 3.5]) segment(pen, x - 3.5, y - side, x + 3.5, y + side);
    pen.stroke();
  },
  winner(pen, x, y) {
    pen.arc(x, y, 5, 0, 2 * Math.PI);
    pen.fill();
    pen.strokeStyle = themeColour("text");
    pen.stroke();
  },
  test(pen, x, y) {
    for (const [right, down] of [[0, -5], [5, 0], [0, 5], [-5, 0]]) pen.lineTo(x + right, y + down);
    pen.closePath();
    pen.stroke();
  },
};

function colourOf(shape) {
  if (shape === "bad") return themeColour("bad");
  return lineStyle({ trial: 0, test: 2, winner: 4 }[shape]).colour;
}

function segment(pen, fromX, fromY, toX, toY) {
  pen.moveTo(fromX, fromY);
  pen.lineTo(toX, toY);
}

/** Empties the canvas, and gives a pen that measures in the page's pixels. */
export function penFor(canvas, width, height) {
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.lineWidth = 1.5;
  return pen;
}

/** A spot has a `shape`, and `left` and `top` in pixels. */
export function paintSpots(pen, spots) {
  const byShape = Map.groupBy(spots, (spot) => spot.shape);
  for (const [shape, paint] of Object.entries(PAINTERS)) {
    pen.fillStyle = pen.strokeStyle = colourOf(shape);
    for (const { left, top } of byShape.get(shape) ?? []) {
      pen.beginPath();
      paint(pen, left, top, spots.length > CROWD);
    }
    pen.globalAlpha = 1;
  }
}

/** A line that keeps each corner's height until the next. */
export function paintSteps(pen, corners) {
  pen.strokeStyle = themeColour("muted");
  pen.beginPath();
  corners.forEach(({ left, top }, at) => {
    pen.lineTo(left, corners[at - 1]?.top ?? top);
    pen.lineTo(left, top);
  });
  pen.stroke();
}

/** What a shape means. */
export function keyEntry(shape, meaning) {
  const canvas = el("canvas");
  paintSpots(penFor(canvas, KEY_SIZE, KEY_SIZE), [{ shape, left: KEY_SIZE / 2, top: KEY_SIZE / 2 }]);
  return el("span", {}, canvas, meaning);
}
