// A run's images and videos, with a slider over the steps of each key.

import { el, fill } from "./dom.js";
import { rounded } from "./format.js";
import { emptyState } from "./notices.js";
import { mediaUrl } from "./source.js";

export function mediaTab(run) {
  const cards = new Map();
  const grid = el("div.grid.media");
  const empty = emptyState("No images or videos", "Log some with run.log_image, log_figure or log_video, or save them in the run's results folder.");

  function show({ keys }) {
    empty.hidden = keys.length > 0;
    // A resume sets aside what was logged after its checkpoint.
    for (const [key, card] of cards) card.node.hidden = !keys.some((kept) => kept.key === key);
    for (const { key, files } of keys) {
      if (!cards.has(key)) cards.set(key, mediaCard(run, key, grid));
      cards.get(key).show(files);
    }
  }

  return { node: el("div.scroller.padded", {}, grid, empty), question: "media", show };
}

/** Adds a card. A slider that is at its end follows new ones. */
function mediaCard(run, key, grid) {
  const [stage, step] = [el("div.picture"), el("span.muted")];
  const slider = el("input", { type: "range", max: 0, value: 0, "aria-label": `Step of ${key}`, oninput: draw });
  let files = [];
  let shown;

  function draw() {
    const file = files[slider.value];
    const ofStep = files.filter((other) => other.step === file.step);
    const place = ofStep.length > 1 ? ` (${ofStep.indexOf(file) + 1} of ${ofStep.length})` : "";
    step.textContent = file.step === null ? "" : `step ${rounded(file.step)}${place}`;
    if (shown !== (shown = file.name)) fill(stage, player(mediaUrl(run, file), file));
  }

  function show(latest) {
    const isAtEnd = slider.value === slider.max;
    files = latest;
    slider.max = files.length - 1;
    slider.hidden = files.length < 2;
    if (isAtEnd) slider.value = slider.max;
    draw();
  }

  const node = el("figure.card", {}, el("figcaption", {}, el("h3", { title: key }, key), step), stage, el("footer", {}, slider));
  grid.append(node);
  return { node, show };
}

function player(url, { name, type, is_download: isDownload }) {
  if (!url) return el("p.muted", {}, "Left out to keep this report small. Try a later step.");
  const fileName = name.split("/").pop();
  if (isDownload) return el("a.button", { href: url, download: fileName }, `Download ${fileName}`);
  const onerror = (event) => event.target.replaceWith(el("p.muted", {}, `The browser cannot show ${name}. Open it from the results folder.`));
  if (type.startsWith("video/")) return el("video", { src: url, controls: true, loop: true, muted: true, onerror });
  // Enlarged, an observation of 64 pixels should stay sharp.
  const onload = ({ target }) => target.classList.toggle("tiny", target.naturalWidth < 200);
  const image = el("img", { src: url, alt: name, onerror, onload });
  return url.startsWith("data:") ? image : el("a", { href: url, target: "_blank", title: "Open at full size" }, image);
}
