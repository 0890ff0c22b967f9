// The drawn rows, and what can be asked of them. A row is its index among those drawn.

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
// The rarest rows come first in the data, and are drawn last, on top.
const allRows = Array.from(positions, (_, row) => positions.length - 1 - row);

function quantity(name, numbers, digits, limits) {
  return { name, isNumber: true, limits, number: (row) => numbers[row], text: (row) => rounded(numbers[row], digits) };
}

function keptColumn(column) {
  if (column.numbers) return quantity(column.name, unpacked(column.numbers), column.digits, column.limits);
  if (column.texts) return { ...column, text: (row) => column.texts[row] };
  const codes = unpacked(column.codes);
  const text = (row) => column.labels[codes[row]];
  return { ...column, codes, text, number: (row) => parseFloat(text(row)) };
}

const axes = data.offsets.map((offsets, axis) => {
  const values = Float64Array.from(unpacked(offsets), (offset) => offset + data.middle[axis]);
  const range = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
  return quantity(`coordinate ${axis + 1}`, values, 7, range);
});
const rowNumber = quantity("row", positions, 17);
const kept = data.columns.map(keptColumn);
const trust = data.trust ? [quantity("trust", Array.from(unpacked(data.trust), (t) => t / 200), 3, [0, 1])] : [];
const fields = [rowNumber, ...kept, ...trust, ...axes];

const folded = (text) => text.normalize("NFKC").toLowerCase();

// Return a test of whether any kept text of a row holds the query.
function matcher(query) {
  const holds = (text) => folded(text).includes(folded(query));
  const tests = kept.map(({ labels, codes, texts }) => {
    const hits = labels?.map(holds);
    return hits ? (row) => hits[codes[row]] : (row) => texts && holds(texts[row]);
  });
  return (row) => tests.some((test) => test(row));
}

const profiles = data.profiles && { ...data.profiles, levels: unpacked(data.profiles.levels) };

// Return the input's columns by how far these rows' mean lies from the others', in deviations.
function contrasts(rows) {
  if (!profiles) return [];
  const { names, low, steps, levels } = profiles;
  const isInside = new Uint8Array(positions.length);
  for (const row of rows) isInside[row] = 1;
  const [others, inside] = [0, 1].map(() => ({
    weight: 0,
    sums: new Float64Array(names.length),
    squares: new Float64Array(names.length),
  }));
  for (let row = 0; row < levels.length / names.length; row++) {
    const side = isInside[row] ? inside : others;
    side.weight += weights[row];
    for (let column = 0; column < names.length; column++) {
      const level = levels[row * names.length + column];
      side.sums[column] += weights[row] * level;
      side.squares[column] += weights[row] * level * level;
    }
  }
  if (!inside.weight || !others.weight) return [];
  return names
    .map((name, column) => {
      const means = [inside, others].map((side) => side.sums[column] / side.weight);
      const spread = [inside, others].map((side, at) => side.squares[column] / side.weight - means[at] ** 2);
      const effect = (means[0] - means[1]) / Math.sqrt((spread[0] + spread[1]) / 2 + 1);
      return { name, effect, means: means.map((mean) => low[column] + steps[column] * mean) };
    })
    .sort((a, b) => Math.abs(b.effect) - Math.abs(a.effect));
}

// An apostrophe keeps a spreadsheet from running text as a formula.
function csvCell(text) {
  const isFormula = /^\s*[=+\-@]|^[\t\r]/.test(text) && !/^\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*$/i.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function asCsv(rows) {
  const line = (cells) => cells.join(",") + "\r\n";
  const lines = [...rows]
    .sort((a, b) => positions[a] - positions[b])
    .map((row) => line(fields.map((field) => (field.isNumber ? field.text(row) : csvCell(field.text(row))))));
  // The byte order mark tells Excel that it is UTF-8.
  return new Blob(["\ufeff", line(fields.map((field) => csvCell(field.name))), ...lines], { type: "text/csv" });
}
