// Making the page's elements. The user's text enters them as text nodes, and never as markup.

const byId = (name) => document.getElementById(`map-${name}`);
const plot = byId("plot");
const commas = (count) => Math.round(count).toLocaleString("en");
const themed = (name) => getComputedStyle(plot).getPropertyValue(`--${name}`).trim();

// Control characters are invisible, and those that change direction would reorder the text beside.
const CONTROLS = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

// Return the text with its control characters spelt out.
function readable(text) {
  return text.replace(CONTROLS, (sign) => {
    const digits = sign.charCodeAt(0).toString(16).padStart(2, "0");
    return `\\${digits.length > 2 ? "u" : "x"}${digits}`;
  });
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.map((child) => (typeof child === "string" ? readable(child) : child)));
  return made;
}
