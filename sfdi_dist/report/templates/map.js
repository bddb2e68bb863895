// The picture's frame: fitting, zooming and panning, the scale bar, and printing. Places are [y, x] in the scan's pixels.
const LONGEST_SCALE_BAR = 120; // on the screen, in pixels
const DEEPEST_ZOOM = 6; // a pixel of the scan is then 2⁶ wide
const HINT_MS = 1200;

const field = L.latLngBounds([0, 0], [sample.height, sample.width]);
const map = L.map("map", {
  crs: L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) }), // y runs down
  zoomSnap: 0,
  maxZoom: DEEPEST_ZOOM,
  zoomAnimation: false,
  bounceAtZoomLimits: false,
  keyboardPanDelta: 20,
  trackResize: false,
  zoomControl: false,
  attributionControl: false,
});
L.control.zoom({ position: "topright" }).addTo(map);

const isFitted = () => map.getZoom() <= map.getMinZoom() + 0.01;

function fitPicture() {
  map.setView(field.getCenter(), map.getMinZoom(), { reset: true });
}

// The whole picture is the furthest that one can zoom out. A reader who has zoomed in keeps their place.
function adaptToFrame() {
  const wasFitted = map.getZoom() === undefined || isFitted();
  const { clientWidth, clientHeight } = byId("map");
  const fittingZoom = Math.log2(Math.min(clientWidth / sample.width, clientHeight / sample.height));
  map.invalidateSize({ animate: false });
  map.setMinZoom(Math.min(fittingZoom, DEEPEST_ZOOM));
  if (wasFitted) fitPicture();
}

// The bar is 1, 2 or 5 times a power of ten long.
function drawScaleBar() {
  const perScreenPixel = (sample.pixelSize ?? 1) / 2 ** map.getZoom();
  const longest = LONGEST_SCALE_BAR * perScreenPixel;
  const decade = 10 ** Math.floor(Math.log10(longest));
  const length = decade * [5, 2, 1].find(factor => factor * decade <= longest);
  byId("scale").style.width = `${length / perScreenPixel}px`;
  byId("scale").textContent = `${Number(length.toPrecision(1))} ${sample.pixelSize ? "mm" : "pixels"}`;
}

// While the whole picture shows there is nothing to pan to, and a finger scrolls the page.
function shareDraggingWithPage() {
  if (isFitted()) {
    map.dragging.disable();
  } else {
    map.dragging.enable();
  }
}

// The picture cannot be lost, yet each of its pixels can come under the keyboard's cross.
function keepCentreInField() {
  const centre = map.getCenter();
  const clamp = (value, most) => Math.min(Math.max(value, 0.5), most - 0.5);
  const inside = L.latLng(clamp(centre.lat, sample.height), clamp(centre.lng, sample.width));
  const offBy = map.project(inside).distanceTo(map.project(centre));
  if (offBy > 2) map.panTo(inside, { animate: false }); // Leaflet pans by whole pixels, so it never gets exactly there
}

// Leaflet sees the wheel only with Ctrl or ⌘, which is also how a touchpad's pinch arrives.
let hintTimer;
function leavePlainWheelToPage(event) {
  if (event.ctrlKey || event.metaKey) return;
  event.stopPropagation();
  byId("wheel-hint").hidden = false;
  clearTimeout(hintTimer);
  hintTimer = setTimeout(() => (byId("wheel-hint").hidden = true), HINT_MS);
}

// Paper shows the whole specimen, and the screen gets its view back afterwards.
function printWhole() {
  const centre = map.getCenter();
  const zoom = isFitted() ? null : map.getZoom();
  byId("map").classList.add("on-paper");
  fitPicture();
  adaptToFrame();
  const restore = () => {
    byId("map").classList.remove("on-paper");
    adaptToFrame();
    if (zoom !== null) map.setView(centre, zoom, { reset: true });
  };
  addEventListener("afterprint", restore, { once: true });
}

map.on("zoom viewreset", drawScaleBar);
map.on("zoomend viewreset", shareDraggingWithPage);
map.on("moveend", keepCentreInField);
map.on("keydown", event => {
  if (event.originalEvent.key === "0") fitPicture();
});
byId("frame").addEventListener("wheel", leavePlainWheelToPage, { capture: true, passive: true });
addEventListener("beforeprint", printWhole);
adaptToFrame();
new ResizeObserver(adaptToFrame).observe(byId("map"));
