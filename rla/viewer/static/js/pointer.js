// Reading values off a chart and zooming it, by mouse or keyboard.

import { el } from "./dom.js";
import { hideTooltip, nearest, showTooltip } from "./tooltip.js";

const KEY_STEP = 0.02;

export function attachPointer(plot) {
  const rule = el("div.rule", { hidden: true });
  let share = 0.5;
  let release = Promise.resolve();

  function show(heightShare = null) {
    const [xScale, yScale, area] = [plot.scale("x"), plot.scale("y"), plot.area()];
    if (!xScale || !plot.lines.length || !(share >= 0 && share <= 1)) return hide();
    const wanted = xScale.value(share);
    const candidates = plot.lines.map((line) => line.x[nearest(line.x, wanted)]);
    const x = candidates.reduce((best, other) => (Math.abs(other - wanted) < Math.abs(best - wanted) ? other : best));
    const left = area.x + Math.min(Math.max(xScale.share(x), 0), 1) * area.width;
    rule.hidden = false;
    rule.style.left = `${left - plot.node.getBoundingClientRect().x}px`;
    const distance = heightShare === null ? null : (value) => Math.abs(yScale.share(value) - heightShare);
    showTooltip(plot.lines, plot.axes.xName, x, distance, { left, area });
  }

  function hide() {
    rule.hidden = true;
    hideTooltip();
  }

  function zoom(factor) {
    const scale = plot.scale("x");
    if (scale) plot.onZoom({ xlim: [share * (1 - factor), share + (1 - share) * factor].map(scale.value) });
  }

  function move(step) {
    share = Math.min(Math.max(share + step, 0), 1);
    show();
  }

  const keys = {
    ArrowLeft: () => move(-KEY_STEP),
    ArrowRight: () => move(KEY_STEP),
    "+": () => zoom(0.5),
    "=": () => zoom(0.5),
    "-": () => zoom(2),
    0: () => plot.onZoom({ xlim: null, ylim: null }),
  };

  plot.node.append(rule);
  plot.node.onkeydown = (event) => {
    if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  };
  plot.node.onpointermove = (event) => {
    const area = plot.area();
    share = Math.min(Math.max((event.clientX - area.x) / area.width, 0), 1);
    if (!event.buttons) show((area.bottom - event.clientY) / area.height);
  };
  plot.node.onpointerleave = plot.node.onblur = hide;
  // New points wait for the end of a drag, which drawing them would cut short.
  plot.node.onpointerdown = (event) => {
    hide();
    if (event.button) return;
    release = new Promise((resolve) => {
      const listening = new AbortController();
      const done = () => (listening.abort(), setTimeout(resolve));
      for (const type of ["pointerup", "pointercancel"]) addEventListener(type, done, { signal: listening.signal });
    });
  };
  return { hide, released: () => release };
}
