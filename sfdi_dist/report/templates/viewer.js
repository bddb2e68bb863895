"use strict";
const byId = id => document.getElementById(id);
const view = { x: 0, y: 0, zoom: 1 };
const UNKNOWN = 255;

// The pictures hold the values too: a pixel's colour gives back its place in the palette.
const decoded = new Map();
function indices(id, palette) {
  if (!decoded.has(id)) {
    const { naturalWidth: width, naturalHeight: height } = byId(id);
    const context = new OffscreenCanvas(width, height).getContext("2d");
    context.drawImage(byId(id), 0, 0);
    const rgba = context.getImageData(0, 0, width, height).data;
    const pack = (r, g, b) => r << 16 | g << 8 | b;
    const places = new Map(palette.map((rgb, place) => [pack(...rgb), place]));
    const values = new Uint8Array(width * height).map((_, i) => places.get(pack(rgba[4 * i], rgba[4 * i + 1], rgba[4 * i + 2])) ?? UNKNOWN);
    decoded.set(id, { width, height, values });
  }
  return decoded.get(id);
}
const classIndices = () => indices("classes", sample.legend.map(entry => entry.colour));

function place() {
  byId("scene").style.transform = `translate(${view.x}px, ${view.y}px) scale(${view.zoom})`;
  byId("scene").style.setProperty("--zoom", view.zoom);
  const perPixel = (sample.pixelSize ?? 1) / view.zoom;
  const decade = 10 ** Math.floor(Math.log10(150 * perPixel));
  const length = decade * [5, 2, 1].find(factor => factor * decade <= 150 * perPixel);
  byId("scale").style.width = `${length / perPixel}px`;
  byId("scale").textContent = `${+length.toPrecision(1)} ${sample.pixelSize ? "mm" : "pixels"}`;
}

function fit() {
  const { clientWidth: width, clientHeight: height } = byId("window");
  view.zoom = Math.min(width / sample.width, height / sample.height);
  view.x = (width - view.zoom * sample.width) / 2;
  view.y = (height - view.zoom * sample.height) / 2;
  place();
}

function showLayer() {
  const key = byId("layer").value;
  const step = sample.layers.find(layer => layer.key === key)?.pixels_per_point ?? sample.step;
  byId("base").src = byId(key).src;
  byId("base").style.width = `${byId(key).naturalWidth * step}px`;
}

function drawOverlay() {
  if (!sample.legend) return;
  const risk = indices("risk", sample.ramps.inferno), classes = classIndices().values;
  const threshold = +byId("threshold").value, noCall = sample.legend.length - 1;
  const picture = new ImageData(risk.width, risk.height);
  const malignant = [...sample.malignantColour, 255], light = [255, 255, 255, 255], dark = [60, 60, 60, 255];
  risk.values.forEach((level, i) => {
    if (classes[i] === noCall) picture.data.set((i % risk.width + Math.floor(i / risk.width)) % 6 < 3 ? light : dark, 4 * i);
    else if (level !== UNKNOWN && level + 0.5 >= 254 * threshold) picture.data.set(malignant, 4 * i);
  });
  const canvas = Object.assign(byId("overlay"), { width: risk.width, height: risk.height });
  canvas.getContext("2d").putImageData(picture, 0, 0);
  canvas.style.width = `${risk.width * sample.step}px`;
  canvas.style.opacity = byId("opacity").value;
  byId("threshold-value").textContent = threshold.toFixed(3);
}

function describe(layer, level) {
  if (level === UNKNOWN || level === undefined) return "unknown";
  // The palette's ends also stand for everything past them.
  const bound = layer.key === "risk" ? "" : { 0: "≤ ", 254: "≥ " }[level] ?? "";
  return `${bound}${(layer.low + level / 254 * (layer.high - layer.low)).toPrecision(3)} ${layer.unit}`;
}

function readOut(x, y) {
  if (x < 0 || y < 0 || x >= sample.width || y >= sample.height) return;
  const at = ({ width, values }, step) => x < width * step ? values[Math.floor(y / step) * width + Math.floor(x / step)] : undefined;
  const rows = [["y, x", `${Math.floor(y)}, ${Math.floor(x)}`]];
  if (sample.legend) rows.push(["Class", sample.legend[at(classIndices(), sample.step)]?.name]);
  for (const layer of sample.layers) {
    rows.push([layer.title, describe(layer, at(indices(layer.key, sample.ramps[layer.ramp]), layer.pixels_per_point))]);
  }
  byId("readout").replaceChildren();
  for (const cells of rows) {
    const row = byId("readout").insertRow();
    for (const text of cells) row.insertCell().textContent = text;
  }
}

function pointer(event) {
  const box = byId("window").getBoundingClientRect();
  return [event.clientX - box.left, event.clientY - box.top];
}

addEventListener("load", () => {
  const frame = byId("window");
  frame.addEventListener("wheel", event => {
    event.preventDefault();
    const [x, y] = pointer(event);
    const factor = Math.min(Math.max(view.zoom * Math.exp(-event.deltaY / 400), 0.02), 64) / view.zoom;
    Object.assign(view, { x: x - factor * (x - view.x), y: y - factor * (y - view.y), zoom: factor * view.zoom });
    place();
  }, { passive: false });
  frame.addEventListener("pointerdown", event => frame.setPointerCapture(event.pointerId));
  frame.addEventListener("pointermove", event => {
    if (frame.hasPointerCapture(event.pointerId)) {
      view.x += event.movementX;
      view.y += event.movementY;
      place();
    }
    const [x, y] = pointer(event);
    readOut((x - view.x) / view.zoom, (y - view.y) / view.zoom);
  });
  const sliders = [...document.querySelectorAll("input[type=range]")];
  for (const slider of sliders) slider.addEventListener("input", drawOverlay);
  byId("layer").addEventListener("change", showLayer);
  byId("reset").addEventListener("click", () => {
    for (const slider of sliders) slider.value = slider.defaultValue;
    drawOverlay();
    fit();
  });
  showLayer();
  drawOverlay();
  fit();
});
