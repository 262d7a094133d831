// A run's images and videos, with a slider over the steps of each key.

import { carry } from "./carried.js";
import { changeDetector, el, fill } from "./dom.js";
import { rounded } from "./format.js";
import { emptyState } from "./notices.js";
import { patch } from "./patch.js";
import { isReport, mediaUrl } from "./source.js";

export function mediaTab(run) {
  const cards = new Map();
  const grid = el("div.grid.media");
  const empty = emptyState("No images or videos", "Log some with run.log_image, log_figure or log_video, or save them in the run's results folder.");
  const exported = carry("media", grid, () => [...cards.values()].map((card) => card.fileName()));

  function show({ keys }) {
    empty.hidden = keys.length > 0;
    // A resume sets aside what was logged after its checkpoint.
    for (const [series, card] of cards) {
      if (keys.some((kept) => kept.series === series)) continue;
      card.node.remove();
      cards.delete(series);
    }
    keys.forEach(({ key, series, files }, place) => {
      // A card never moves, which would stop its video.
      if (!cards.has(series)) grid.insertBefore(cards.set(series, mediaCard(run, exported)).get(series).node, grid.children[place]);
      cards.get(series).show(key, files);
    });
  }

  return { node: el("div.scroller.padded", {}, grid, empty), question: "media", show };
}

/** A slider that is at its end follows new files, unless its video has been started. It starts at a file of `exported`. */
function mediaCard(run, exported) {
  const [caption, stage] = [el("figcaption"), el("div.picture")];
  const slider = el("input", { type: "range", max: 0, value: 0, oninput: draw });
  const isAnother = changeDetector();
  let key;
  let files = [];

  const fileName = () => files[slider.value].name;

  function draw() {
    const file = files[slider.value];
    const ofStep = files.filter((other) => other.step === file.step);
    const place = ofStep.length > 1 ? ` (${ofStep.indexOf(file) + 1} of ${ofStep.length})` : "";
    const step = file.step !== null && `step ${rounded(file.step)}${place}`;
    patch(caption, el("h3", { title: key }, key), el("span.muted", {}, step));
    // With the version, or the browser would show what it had under this name before a resume.
    const url = isReport ? mediaUrl(run, file) : `${mediaUrl(run, file)}&version=${file.version}`;
    if (isAnother(file.name, file.version)) fill(stage, player(url, file));
  }

  function show(title, latest) {
    const video = stage.querySelector("video");
    const isWatched = video && (!video.paused || video.played.length > 0);
    const isFollowing = slider.value === slider.max && !isWatched;
    const wanted = files.length ? [!isFollowing && fileName()] : exported;
    const kept = latest.findIndex(({ name }) => wanted.includes(name));
    [key, files] = [title, latest];
    slider.max = files.length - 1;
    slider.value = kept < 0 ? slider.max : kept;
    slider.hidden = files.length < 2;
    slider.ariaLabel = `Step of ${key}`;
    draw();
  }

  return { node: el("figure.card", {}, caption, stage, el("footer", {}, slider)), show, fileName };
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
