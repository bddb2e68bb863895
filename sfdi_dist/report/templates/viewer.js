// A sample's page: the controls, the values under the pointer, and the links to other pages.
const controls = ["layer", "opacity", "trial"].map(byId).filter(Boolean);
const base = L.imageOverlay(byId("photo").src, field, { className: "base", pane: "tilePane" }).addTo(map);
const overlayCanvas = document.createElement("canvas");
// Leaflet's SVG overlay stretches any element over the bounds that it is given.
const overlay = L.svgOverlay(overlayCanvas, field, { className: "overlay", pane: "tilePane", zIndex: 2 }).addTo(map);
const pointer = L.circleMarker([0, 0], { radius: 5, color: "white", weight: 2, fillColor: "black", interactive: false });
let paintedThreshold;
let lastRead = null;

// Where a picture lies. One that was binned or thinned may end a little short of the scan's edge, or past it.
function boundsOf(key) {
  const step = sample.layers.find(layer => layer.key === key)?.pixels_per_point ?? sample.step;
  return L.latLngBounds([0, 0], [byId(key).naturalHeight * step, byId(key).naturalWidth * step]);
}

// Only the photo is tinted. On any other layer a tint would take the colours off their scale.
function showOverlay(isOnPhoto) {
  const threshold = Number(byId("trial").value);
  const isTrial = Math.abs(threshold - Number(byId("trial").defaultValue)) > 1e-9;
  const trialThreshold = isTrial ? threshold : null;
  if (trialThreshold !== paintedThreshold) paintOverlay(overlayCanvas, trialThreshold);
  paintedThreshold = trialThreshold;

  const opacity = isOnPhoto ? Number(byId("opacity").value) : 0;
  overlay.setBounds(boundsOf("classes")).setOpacity(opacity);
  fillRegions(isTrial ? 0 : opacity);
  byId("overlay-controls").hidden = !isOnPhoto;
  byId("trial-key").hidden = !isTrial;
  byId("threshold-value").textContent = Number(threshold.toPrecision(3));
}

function showControls() {
  const key = byId("layer").value;
  if (base.getElement().src !== byId(key).src) base.setUrl(byId(key).src);
  base.setBounds(boundsOf(key));
  for (const legend of byId("legend").querySelectorAll("[data-layer]")) legend.hidden = legend.dataset.layer !== key;
  if (sample.legend) showOverlay(key === "photo");
  if (lastRead) readOut(lastRead);
}

const defaultOf = control => control.defaultValue ?? "photo";

function keepControls() {
  for (const control of controls) remember(control.id, control.value === defaultOf(control) ? "" : control.value);
  // A neighbour opens on the same layer.
  for (const link of [byId("previous"), byId("next")]) link.hash = `layer=${byId("layer").value}`;
}

function restoreControls() {
  for (const control of controls) control.value = recall(control.id) ?? defaultOf(control);
  if (!byId("layer").value) byId("layer").value = "photo"; // a neighbour's layer that this sample lacks
  showControls();
}

function reset() {
  for (const control of controls) control.value = defaultOf(control);
  showControls();
  keepControls();
  chooseRegion(null);
  fitPicture();
}

// Lists every layer's value at a place, and writes the chosen layer's on the picture.
function readOut(place) {
  const y = Math.floor(place.lat);
  const x = Math.floor(place.lng);
  if (y < 0 || x < 0 || y >= sample.height || x >= sample.width) return;
  lastRead = place;
  const values = valuesAt(y, x);
  byId("readout").replaceChildren();
  for (const { title, text } of values) {
    const row = byId("readout").insertRow();
    row.insertCell().textContent = title;
    row.insertCell().textContent = text;
  }
  const shown = values.find(value => value.key === byId("layer").value) ?? values[1];
  byId("value").textContent = `${shown.title}: ${shown.text}`;
}

// A mouse reads where it points, a finger where it taps, and the keyboard in the middle of the frame.
function listenForReading() {
  const isByKeyboard = () => byId("map").classList.contains("by-keyboard");
  // Leaflet's own `latlng` is up to a pixel of the screen off where the frame starts between two.
  const placeOf = ({ originalEvent }) => {
    const box = base.getElement().getBoundingClientRect();
    const { lat: height, lng: width } = base.getBounds().getNorthEast();
    const down = (originalEvent.clientY - box.top) / box.height;
    const across = (originalEvent.clientX - box.left) / box.width;
    return L.latLng(down * height, across * width);
  };
  map.on("mousemove click", event => {
    byId("map").classList.remove("by-keyboard");
    readOut(placeOf(event));
  });
  map.on("click", event => {
    if (event.originalEvent.pointerType === "touch") pointer.setLatLng(placeOf(event)).addTo(map);
  });
  map.on("keyup", () => {
    byId("map").classList.add("by-keyboard");
    readOut(map.getCenter());
  });
  map.on("moveend", () => {
    if (isByKeyboard()) readOut(map.getCenter());
  });
  addEventListener("beforeprint", () => pointer.remove());
}

// The run's index says who the neighbours are now, so that this page need not be written again when samples are added.
// A page that has left its run, as in a zip from the service, gets no links.
async function linkToNeighbours() {
  if (!/\/samples\/[^/]+\/[^/]*$/.test(location.pathname)) return;
  const index = await loadRunIndex("../../");
  const position = index?.samples.indexOf(sample.name) ?? -1;
  byId("neighbours").hidden = position < 0;
  if (position < 0) return;

  const link = (id, name, text) => {
    byId(id).hidden = name === undefined;
    if (name === undefined) return;
    byId(id).href = `../${encodeURIComponent(name)}/report.html#layer=${byId("layer").value}`;
    byId(id).textContent = text;
  };
  const previous = index.samples[position - 1];
  const next = index.samples[position + 1];
  link("previous", previous, `‹ ${previous}`);
  link("next", next, `${next} ›`);
  byId("list").href = "../../report.html";
}

addEventListener("load", () => {
  for (const control of controls) {
    control.addEventListener("input", showControls);
    control.addEventListener("change", keepControls);
  }
  for (const picture of document.querySelectorAll(".gallery img[id]")) {
    picture.onclick = () => {
      byId("layer").value = picture.id;
      showControls();
      keepControls();
      scrollTo(0, 0);
    };
  }
  byId("reset").onclick = reset;
  byId("warned")?.addEventListener("click", event => {
    event.preventDefault(); // following the link would replace the choices in the address
    byId("warnings").scrollIntoView();
  });
  addEventListener("hashchange", restoreControls);
  listenForReading();
});
// This follows `load`, and also comes when Back or Forward brings the page out of the browser's memory.
addEventListener("pageshow", () => {
  restoreControls();
  linkToNeighbours();
});
// A watch may have added samples while the reader was looking at another window.
addEventListener("focus", linkToNeighbours);
