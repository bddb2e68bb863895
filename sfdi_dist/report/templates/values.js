// The pictures hold the values too: a pixel's colour gives back its place in the palette.
const TOP_LEVEL = 254;
const HATCH_PERIOD = 6;
const HATCH_LIGHT = [255, 255, 255, 255];
const HATCH_DARK = [60, 60, 60, 255];
const TRIAL_COLOUR = [204, 121, 167, 255];

const packed = (red, green, blue) => (red << 16) | (green << 8) | blue;
const placesIn = palette => new Map(palette.map((rgb, place) => [packed(...rgb), place]));
const levelsByRamp = Object.fromEntries(Object.entries(sample.ramps).map(([name, ramp]) => [name, placesIn(ramp)]));
const classPlaces = placesIn((sample.legend ?? []).map(entry => entry.colour));

// The palette's place of each pixel in a rectangle of the picture `id`, row by row. It is -1 for an unknown value.
function decode(id, places, left, top, width, height) {
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.drawImage(byId(id), -left, -top);
  const rgba = context.getImageData(0, 0, width, height).data;
  const found = new Int16Array(width * height);
  for (let pixel = 0; pixel < found.length; pixel++) {
    found[pixel] = places.get(packed(rgba[4 * pixel], rgba[4 * pixel + 1], rgba[4 * pixel + 2])) ?? -1;
  }
  return found;
}

const wholePictures = new Map();
function decodeWhole(id, places) {
  if (!wholePictures.has(id)) {
    wholePictures.set(id, decode(id, places, 0, 0, byId(id).naturalWidth, byId(id).naturalHeight));
  }
  return wholePictures.get(id);
}

function describe(layer, level) {
  if (level < 0) return "unknown";
  const value = layer.low + (level / TOP_LEVEL) * (layer.high - layer.low);
  const text = `${Number(value.toPrecision(3))} ${layer.unit}`.trim();
  if (layer.key === "risk") return text;
  // The palette's ends also stand for everything past them.
  if (level === 0) return `≤ ${text}`;
  if (level === TOP_LEVEL) return `≥ ${text}`;
  return text;
}

// Each layer's {key, title, text} at a pixel of the scan.
function valuesAt(y, x) {
  const placeAt = (id, places, step) => decode(id, places, Math.floor(x / step), Math.floor(y / step), 1, 1)[0];
  const values = [{ key: "place", title: "y, x", text: `${y}, ${x}` }];
  if (sample.legend) {
    const entry = sample.legend[placeAt("classes", classPlaces, sample.step)];
    values.push({ key: "classes", title: "Class", text: entry?.name ?? "unknown" });
  }
  for (const layer of sample.layers) {
    const level = placeAt(layer.key, levelsByRamp[layer.ramp], layer.pixels_per_point);
    values.push({ key: layer.key, title: layer.title, text: describe(layer, level) });
  }
  return values;
}

// Hatches what has no call, and paints what reaches a trial threshold, unless that is null.
function paintOverlay(canvas, threshold) {
  const { naturalWidth: width, naturalHeight: height } = byId("classes");
  const classes = decodeWhole("classes", classPlaces);
  const risk = threshold === null ? null : decodeWhole("risk", levelsByRamp.inferno);
  const noCall = sample.legend.length - 1;
  const picture = new ImageData(width, height);
  for (let pixel = 0; pixel < classes.length; pixel++) {
    if (classes[pixel] === noCall) {
      const diagonal = (pixel % width) + Math.floor(pixel / width);
      picture.data.set(diagonal % HATCH_PERIOD < HATCH_PERIOD / 2 ? HATCH_LIGHT : HATCH_DARK, 4 * pixel);
    } else if (risk && risk[pixel] >= Math.round(TOP_LEVEL * threshold)) {
      picture.data.set(TRIAL_COLOUR, 4 * pixel);
    }
  }
  canvas.width = width;
  canvas.height = height;
  canvas.getContext("2d").putImageData(picture, 0, 0);
}
