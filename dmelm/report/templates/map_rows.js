// The drawn rows and their fields. A row is its index among those that are drawn.
//
// A field has a `name` and `text(row)`. One that can go on a scale also has `number(row)`, `limits`
// and `ends`. One with classes has `codes`, and `labels`, `sizes` and `colors` for each code.

const data = JSON.parse(document.getElementById("map-data").textContent);

function unpacked({ type, bytes }) {
  const Typed = { u1: Uint8Array, u2: Uint16Array, u4: Uint32Array, f4: Float32Array, f8: Float64Array };
  const text = atob(bytes);
  const buffer = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) buffer[at] = text.charCodeAt(at);
  return new Typed[type](buffer.buffer);
}

const rounded = (value, digits) => (Number.isFinite(value) ? String(+value.toPrecision(digits)) : "");
const positions = unpacked(data.positions);
const weights = unpacked(data.weights);
const isSampled = positions.length < data.nRows;
// The rarest rows come first in the data, and are drawn last, on top.
const allRows = Array.from(positions, (_, row) => positions.length - 1 - row);

function numberField(name, numbers, digits) {
  const limits = [Math.min, Math.max].map((pick) => numbers.reduce((a, b) => pick(a, b)));
  const ends = limits.map((end) => rounded(end, 3));
  return { name, limits, ends, number: (row) => numbers[row], text: (row) => rounded(numbers[row], digits) };
}

function columnField(column) {
  const field = { ...column };
  if (column.numbers) {
    const numbers = unpacked(column.numbers);
    field.number = (row) => numbers[row];
    field.text = (row) => rounded(numbers[row], column.digits);
  }
  if (column.texts) field.text = (row) => column.texts[row];
  if (column.codes) {
    field.codes = unpacked(column.codes);
    field.text = (row) => column.labels[field.codes[row]];
  }
  return field;
}

function trustField() {
  const values = Array.from(unpacked(data.trust), (steps) => steps / data.trustSteps);
  const note =
    "Trust is a row's rank by how near it lies to the data that the model learnt. Ordinary rows " +
    "spread evenly from 0 to 1; a region that is all near 0 is unusual, and may be misplaced.";
  return { ...numberField("trust", values, 3), limits: [0, 1], ends: ["0: unusual", "1: typical"], note };
}

const axes = data.offsets.map((offsets, axis) => {
  const values = Float64Array.from(unpacked(offsets), (offset) => offset + data.middle[axis]);
  return numberField(data.axes[axis], values, 7);
});
const rowNumber = numberField("row", positions, 17);
const columns = data.columns.map(columnField);
const levels = data.levels.map(columnField);
const trust = data.trust ? [trustField()] : [];

const folded = (text) => text.normalize("NFKC").toLowerCase();

// Return a test of whether the text of any of a row's columns holds the query.
function matcher(query) {
  const wanted = folded(query);
  const holds = (text) => folded(text).includes(wanted);
  const tests = columns.flatMap(({ labels, codes, texts }) => {
    if (texts) return [(row) => holds(texts[row])];
    const hits = labels?.map(holds);
    return hits ? [(row) => hits[codes[row]]] : [];
  });
  return (row) => tests.some((test) => test(row));
}

// Return the code of the class that most of these rows are in, and its share of them.
function commonestClass(field, rows) {
  const totals = new Float64Array(field.labels.length);
  for (const row of rows) totals[field.codes[row]] += weights[row];
  const most = totals.reduce((a, b) => Math.max(a, b));
  return { code: totals.indexOf(most), share: most / totals.reduce((a, b) => a + b) };
}
