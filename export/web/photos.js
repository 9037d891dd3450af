// Takes a photo to a model's input, and its outputs to an answer, as `predict` does.
// export/web/photos.js is a copy of keras_googlenet/devices/photos.js. A test keeps them equal.

const STRIP = 256;
const BITS = 22;

/** Reads the labels, task, framing and thresholds from the stored zip that ends a model.tflite. */
export function readSpec(bytes) {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  const [short, long] = [(at) => view.getUint16(at, true), (at) => view.getUint32(at, true)];
  const text = (at, length) => new TextDecoder().decode(bytes.subarray(at, at + length));
  const [files, end] = [new Map(), bytes.length - 22];
  if (end < 0 || text(end, 4) !== "PK\x05\x06") throw new Error("model.tflite has no labels at its end. Copy it again.");
  for (let at = long(end + 16); at < end; at += 46 + short(at + 28) + short(at + 30) + short(at + 32)) {
    const header = long(at + 42);
    files.set(text(at + 46, short(at + 28)), text(header + 30 + short(header + 26) + short(header + 28), long(at + 24)));
  }
  const labels = files.get("labels.txt").trimEnd().split("\n");
  if (files.has("spec.json")) return { labels, ...JSON.parse(files.get("spec.json")) };
  // Format 1 stored labels alone.
  return { labels, task: "classification", framing: "centre", thresholds: labels.map(() => (1 + 2 / labels.length) / 3) };
}

/** Decodes a file upright. Its colour profile is ignored, as it was in training. */
export async function readPhoto(file) {
  try {
    return await createImageBitmap(file, { colorSpaceConversion: "none" });
  } catch {
    throw new Error(/^ftyp(he|mi|ms)/.test(await file.slice(4, 10).text())
      ? "This browser cannot read HEIC photos. Use Safari, or save the photo as a JPEG."
      : "This browser cannot read that file. Choose a JPEG, PNG or WebP photo.");
  }
}

/** Returns the model's view of a photo as RGB bytes. A canvas's own resize would change answers. */
export function frame(photo, framing, height, width) {
  let [fullHeight, fullWidth] = [height, width];
  if (framing === "centre") {
    const scale = Math.max(round(height * 256 / 224) / photo.height, round(width * 256 / 224) / photo.width);
    [fullHeight, fullWidth] = [round(photo.height * scale), round(photo.width * scale)];
  }
  const [across, down] = [taps(photo.width, fullWidth, width), taps(photo.height, fullHeight, height)];
  // Each pass rounds, so their order shows. Pillow starts downwards if that loses far more pixels.
  const downFirst = photo.height - height > Math.max(2 * (photo.width - width), 0);
  const pixels = downFirst
    ? resize(resize(readPixels(photo), down, photo.width * 4), across, 4, photo.width)
    : resize(resize(readPixels(photo), across, 4, photo.width), down, width * 4);
  return pixels.filter((_, i) => i % 4 < 3);
}

/** Returns every label, best first. Those that are `chosen` are the answer; none is "not sure". */
export function rank(probabilities, { labels, task, thresholds }) {
  return [...probabilities.keys()].sort((a, b) => probabilities[b] - probabilities[a]).map((i, place) => ({
    label: labels[i],
    probability: probabilities[i],
    chosen: probabilities[i] >= thresholds[i] && (place === 0 || task === "multi-label"),
  }));
}

/** Returns a detector's objects, best first. Each `box` is left, top, right and bottom, as shares of the photo. */
export function detect(location, logits, { labels, thresholds }, height, width) {
  const found = [];
  let cell = 0;
  // Each cell of three maps has a square anchor, four cells wide.
  for (const stride of [8, 16, 32]) {
    for (let y = 0.5; y < height / stride; y++) {
      for (let x = 0.5; x < width / stride; x++, cell++) {
        for (const [i, label] of labels.entries()) {
          const score = 1 / (1 + Math.exp(-logits[cell * labels.length + i]));
          if (score < thresholds[i]) continue;
          const [down, across, tall, wide] = location.slice(4 * cell, 4 * cell + 4);
          const [w, h] = [wide, tall].map((raw) => 2 * Math.exp(raw / 2));
          const box = [(x + across - w) / width, (y + down - h) / height, (x + across + w) / width, (y + down + h) / height];
          const shown = box.map((edge) => Math.min(Math.max(edge * stride, 0), 1));
          if (shown[2] > shown[0] && shown[3] > shown[1]) found.push({ label, score, box: shown });
        }
      }
    }
  }
  const kept = [];
  for (const each of found.sort((a, b) => b.score - a.score)) {
    if (kept.every(({ label, box }) => label !== each.label || overlap(box, each.box) <= 0.5)) kept.push(each);
  }
  return kept;
}

/** Shows a photo on a canvas, with any boxes. */
export function draw(canvas, photo, objects, { labels }) {
  const scale = Math.min(1, 720 / Math.max(photo.width, photo.height));
  const { width, height } = Object.assign(canvas, { width: Math.ceil(photo.width * scale), height: Math.ceil(photo.height * scale) });
  const [pen, line] = [canvas.getContext("2d"), Math.max(width / 200, 1)];
  pen.drawImage(photo, 0, 0, width, height);
  Object.assign(pen, { lineWidth: line, font: `${7 * line}px system-ui, sans-serif`, textBaseline: "top" });
  for (const { label, box: [left, top, right, bottom] } of objects.toReversed()) {
    pen.fillStyle = pen.strokeStyle = `hsl(${labels.indexOf(label) * 137.5} 90% 60%)`;
    pen.strokeRect(left * width, top * height, (right - left) * width, (bottom - top) * height);
    pen.fillRect(left * width, top * height, pen.measureText(label).width + 2 * line, 8 * line);
    pen.fillStyle = "black";
    pen.fillText(label, left * width + line, top * height + line / 2);
  }
}

function overlap(a, b) {
  const area = ([left, top, right, bottom]) => Math.max(right - left, 0) * Math.max(bottom - top, 0);
  const shared = area(a.map((edge, i) => (i < 2 ? Math.max : Math.min)(edge, b[i])));
  return shared / (area(a) + area(b) - shared + 1e-20);
}

// Over white, and in strips, since a phone limits a canvas's area.
function readPixels(photo) {
  const pixels = new Uint8Array(photo.width * photo.height * 4);
  const canvas = new OffscreenCanvas(photo.width, STRIP).getContext("2d", { willReadFrequently: true });
  canvas.fillStyle = "white";
  for (let top = 0; top < photo.height; top += STRIP) {
    canvas.fillRect(0, 0, photo.width, STRIP);
    canvas.drawImage(photo, 0, -top);
    pixels.set(canvas.getImageData(0, 0, photo.width, Math.min(STRIP, photo.height - top)).data, top * photo.width * 4);
  }
  return pixels;
}

// A triangle filter's whole-number weights, for the middle `kept` pixels of a side resized to `full`.
function taps(side, full, kept) {
  const skipped = (full - kept) >> 1;
  // Pillow holds the edges in float32.
  const [start, end] = [skipped, skipped + kept].map((edge) => Math.fround(edge * (side / full)));
  const step = Math.fround(end - start) / kept;
  const reach = Math.max(step, 1);
  return Array.from({ length: kept }, (_, i) => {
    const centre = start + (i + 0.5) * step;
    const [first, last] = [Math.max(Math.round(centre - reach), 0), Math.min(Math.round(centre + reach), side)];
    const heights = Array.from({ length: last - first }, (_, k) => Math.max(1 - Math.abs(first + k + 0.5 - centre) / reach, 0));
    const total = heights.reduce((sum, each) => sum + each);
    return { first, weights: Int32Array.from(heights, (each) => Math.round(each / total * 2 ** BITS)) };
  });
}

// Filters along one side, which has `side` pixels that lie `stride` bytes apart.
function resize(values, filter, stride, side = values.length / stride) {
  const result = new Uint8Array(values.length / side * filter.length);
  for (let line = 0, out = 0; line < values.length; line += side * stride) {
    for (const { first, weights } of filter) {
      for (let at = line + first * stride, end = at + stride; at < end; at++) {
        let sum = 1 << BITS - 1;
        for (let k = 0; k < weights.length; k++) sum += weights[k] * values[at + k * stride];
        result[out++] = sum >> BITS;
      }
    }
  }
  return result;
}

// Halves go to the even side, as in Python.
function round(x) {
  return x % 1 === 0.5 ? 2 * Math.round(x / 2) : Math.round(x);
}
