// Sizes tall figures, and enlarges figures in a dialog.

import { $, $$ } from "./dom.js";

const ZOOM_FACTOR = 2.5;
const dialog = $("#zoom");

export function zoomFigures(images = $$("#answer img").filter((image) => image.checkVisibility())) {
  if (!images.length) return;
  $("div", dialog).replaceChildren(...images.map(({ src, alt, naturalWidth }) => {
    const image = Object.assign(new Image(), { src, alt });
    image.style.setProperty("--zoomed-width", `${naturalWidth * ZOOM_FACTOR}px`);
    return image;
  }));
  dialog.showModal();
  dialog.scrollTop = 0;
}

$("#answer").addEventListener("load", ({ target: image }) => {
  const heightRatio = image.naturalHeight / image.naturalWidth;
  image.classList.toggle("tall", heightRatio > 1 && image.naturalHeight > 0.45 * innerHeight);
  image.style.setProperty("--height-ratio", heightRatio);
}, { capture: true });

document.addEventListener("click", ({ target }) => {
  if (target.matches("#answer img, #student img")) zoomFigures([target]);
});
dialog.onclick = () => dialog.close();
dialog.onkeydown = (event) => {
  event.stopPropagation();
  if (event.key.toLowerCase() === "z") dialog.close();
};
