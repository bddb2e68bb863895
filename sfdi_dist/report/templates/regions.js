// The regions on the picture: their outlines and labels, the margin's mark, and the table that leads to each.
const RING_RADIUS = 13; // on the screen, in pixels, like the next three
const LABEL_HEIGHT = 20;
const LABEL_GAP = 4;
const SMALL_REGION = 80; // no label may lie on a region that is smaller than this both ways
const MOST_LABELS = 30;
const LEAST_SURROUNDINGS = 24; // of the scan's pixels, on each side of a region that is zoomed to

const paint = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const labels = L.layerGroup().addTo(map);
const marginMarks = L.layerGroup().addTo(map);
const regionRows = [...document.querySelectorAll("#regions tbody tr")];

// A dark line under each coloured one keeps it visible on any layer.
const regions = sample.regions.map(region => {
  const rings = L.GeoJSON.geometryToLayer(region.shape).getLatLngs();
  const style = { interactive: false, fill: false, smoothFactor: 0.5 };
  L.polygon(rings, { ...style, color: "black", weight: 4, opacity: 0.7 }).addTo(map);
  const dashArray = region.kind === "doubtful" ? "5 6" : null;
  const className = `region ${region.kind}`;
  const outline = L.polygon(rings, { ...style, color: paint(region.kind), weight: 2, dashArray, className }).addTo(map);
  return { ...region, outline, corners: rings.flat(2) };
});
const closest = regions.find(region => region.kind === "malignant" && region.shortestPath);
let chosenRegion = null;

function fillRegions(opacity) {
  for (const region of regions) {
    if (region.kind === "malignant") region.outline.setStyle({ fill: opacity > 0, fillOpacity: opacity });
  }
  byId("legend").classList.toggle("is-filled", opacity > 0);
}

// The middles of the two pixels that a region's distance was measured between. The second is on the outline.
const marginEnds = region => region.shortestPath.map(([y, x]) => L.latLng(y + 0.5, x + 0.5));
const withMarginMark = () => [...new Set([closest, chosenRegion])].filter(region => region?.shortestPath);

// A margin of 0 mm has no length to draw, so a ring of a fixed size marks the place.
function markMargins() {
  marginMarks.clearLayers();
  for (const region of withMarginMark()) {
    const ends = marginEnds(region);
    const dark = { color: "black", weight: 5 };
    const bright = { color: paint("margin"), weight: 3, className: "margin-mark" };
    for (const stroke of [dark, bright]) {
      const style = { ...stroke, interactive: false, fill: false };
      L.polyline(ends, style).addTo(marginMarks);
      L.circleMarker(ends[1], { ...style, radius: RING_RADIUS }).addTo(marginMarks);
    }
  }
}

const onScreen = place => map.latLngToContainerPoint(place);
const boxAround = (point, halfSize) => L.bounds(point.subtract(halfSize), point.add(halfSize));

// The boxes of this size that lie just beyond the points: above, to the right, to the left and below.
function boxesBeside(points, size) {
  const half = size.divideBy(2);
  return [[0, -1], [1, 0], [-1, 0], [0, 1]].map(([right, down]) => {
    const reach = point => point.x * right + point.y * down;
    const furthest = points.reduce((best, point) => (reach(point) > reach(best) ? point : best));
    return boxAround(furthest.add([right * (half.x + LABEL_GAP), down * (half.y + LABEL_GAP)]), half);
  });
}

// Each label takes the first free side of what it names. One that finds none waits until the reader zooms in.
function placeLabels() {
  labels.clearLayers();
  const frame = L.bounds([0, 0], map.getSize());
  const screenBox = ({ outline }) =>
    L.bounds(onScreen(outline.getBounds().getSouthWest()), onScreen(outline.getBounds().getNorthEast()));
  const isSmall = box => Math.max(box.getSize().x, box.getSize().y) < SMALL_REGION;
  const taken = regions.map(screenBox).filter(isSmall);
  const isFree = box => frame.contains(box) && !taken.some(other => other.overlaps(box));

  const sizeOf = text => L.point(8 * text.length + 10, LABEL_HEIGHT);
  const write = (text, kind, box) => {
    if (!box) return;
    taken.push(box);
    const icon = L.divIcon({ html: text, className: `label ${kind}`, iconSize: box.getSize() });
    L.marker(map.containerPointToLatLng(box.getCenter()), { icon, interactive: false, keyboard: false }).addTo(labels);
  };

  for (const region of withMarginMark()) {
    const ring = onScreen(marginEnds(region)[1]);
    const offsets = [[0, -RING_RADIUS], [RING_RADIUS, 0], [-RING_RADIUS, 0], [0, RING_RADIUS]];
    const text = `${region.distance} mm`;
    const fromRegion = box => box.getCenter().distanceTo(screenBox(region).getCenter());
    const boxes = boxesBeside(offsets.map(offset => ring.add(offset)), sizeOf(text));
    boxes.sort((first, second) => fromRegion(second) - fromRegion(first));
    write(text, "margin", boxes.find(isFree));
    taken.push(boxAround(ring, [RING_RADIUS, RING_RADIUS]));
  }
  const inView = regions.filter(region => frame.intersects(screenBox(region))).slice(0, MOST_LABELS);
  for (const region of new Set([chosenRegion, ...inView].filter(Boolean))) {
    const boxes = boxesBeside(region.corners.map(onScreen), sizeOf(region.name));
    write(region.name, region.kind, boxes.find(isFree));
  }
}

// Marks a region and its row. With null, none is marked.
function chooseRegion(chosen) {
  chosenRegion = chosen;
  regions.forEach((region, index) => {
    region.outline.setStyle({ weight: region === chosen ? 4 : 2 });
    regionRows[index].classList.toggle("chosen", region === chosen);
  });
  markMargins();
  placeLabels();
}

function goToRegion(region) {
  const places = region.shortestPath ? [...region.corners, ...marginEnds(region)] : region.corners;
  const bounds = L.latLngBounds(places).pad(0.2);
  const { lat: y, lng: x } = bounds.getCenter();
  bounds.extend([y - LEAST_SURROUNDINGS, x - LEAST_SURROUNDINGS]);
  bounds.extend([y + LEAST_SURROUNDINGS, x + LEAST_SURROUNDINGS]);
  map.fitBounds(bounds, { animate: false });
  chooseRegion(region);
  byId("frame").scrollIntoView({ block: "nearest" });
}

regionRows.forEach((row, index) => (row.onclick = () => goToRegion(regions[index])));
map.on("moveend", placeLabels);
chooseRegion(null);
