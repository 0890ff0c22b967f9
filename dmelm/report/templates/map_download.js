// The chosen rows as a CSV file.

// An apostrophe keeps a spreadsheet from running text as a formula.
function csvCell(text) {
  const isFormula = /^\s*[=+\-@]|^[\t\r]/.test(text) && !/^\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*$/i.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function download(rows, fields) {
  const line = (cells) => cells.join(",") + "\r\n";
  const cell = (field, row) => (field.texts || field.labels ? csvCell(field.text(row)) : field.text(row));
  const lines = [...rows]
    .sort((a, b) => positions[a] - positions[b])
    .map((row) => line(fields.map((field) => cell(field, row))));
  const header = line(fields.map((field) => csvCell(field.name)));
  // The byte order mark tells Excel that it is UTF-8.
  const href = URL.createObjectURL(new Blob(["\ufeff", header, ...lines], { type: "text/csv" }));
  element("a", { href, download: "rows.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
