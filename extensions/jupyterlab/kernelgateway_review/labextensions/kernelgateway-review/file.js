// An input or artifact: its origin, its hash, and its text, picture, first rows or pages.

import { Widget } from "./jupyterlab.js";
import { Viewer, element } from "./viewer.js";

export class FileViewer extends Viewer {
  #body = new Widget();

  constructor(context, rendermime, contents) {
    super(context, "file", rendermime, contents);
    this.#body.addClass("kg-File");
    this.content.addWidget(this.#body);
  }

  draw(view) {
    const { name, size, version, origin, table } = view;
    const box = `<div class="alert alert-${view.is_latest ? "info" : "warning"}">\n\n${origin}\n\n</div>`;
    this.banner.put(box, () => this.markdown(box));
    const facts = [size, table?.format, table?.encoding, `SHA-256 ${version}`].filter(Boolean);
    const heading = element("p", "kg-Note", element("strong", "", name), ` · ${facts.join(" · ")}`);
    this.#body.node.replaceChildren(heading, ...(table ? this.#preview(table) : plain(view)));
  }

  #preview(preview) {
    const tabs = preview.sheets.map((sheet, n) => {
      const label = preview.labels[n] + (preview.hidden_sheets.includes(sheet) ? " (hidden)" : "");
      return this.#tab(sheet, label, preview.sheet);
    });
    const isPage = ["docx", "pptx", "pdf"].includes(preview.format);
    const parts = isPage ? [] : [grid(preview)];
    if (preview.picture) {
      const src = `data:image/png;base64,${preview.picture}`;
      const alt = `${isPage ? "Page" : "Sheet"} ${preview.labels[preview.sheets.indexOf(preview.sheet)]}`;
      parts.push(Object.assign(element("img", "kg-Page kg-Sheet"), { src, alt }));
    }
    const notes = isPage ? [preview.picture ? "Drawn in a sandbox." : "This page is too large to show."] : gridNotes(preview);
    return [
      element("div", "kg-Sheets", ...tabs),
      element("div", "kg-Scrolls", ...parts),
      element("p", "kg-Note", [...notes, preview.doubt].filter(Boolean).join(" ")),
    ];
  }

  #tab(sheet, label, shown) {
    const button = element("button", "", label);
    button.setAttribute("aria-pressed", sheet === shown);
    button.onclick = () => {
      this.query.sheet = sheet;
      this.#body.node.replaceChildren(element("p", "kg-Note", "Reading it in a sandbox…"));
      this.load();
    };
    return button;
  }
}

function plain({ name, text, note, picture, problem }) {
  const unshown = (cause) => element("p", "kg-Note", `${cause} Download it to read it.`);
  if (problem) return [unshown(problem)];
  if (!picture) return [element("pre", "kg-Scrolls kg-Code", text), element("p", "kg-Note", note)];
  const image = Object.assign(element("img", "kg-Page kg-Fitted"), { src: picture, alt: name });
  image.title = "Click for its full size, or to fit it again";
  image.onclick = () => image.classList.toggle("kg-Fitted");
  image.onerror = () => image.replaceWith(unshown("This is not a picture that the browser can show."));
  return [element("div", "kg-Scrolls", image)];
}

function grid(table) {
  const widths = [...table.rows.map((row) => row.length), ...table.formulas.map((cell) => cell.column)];
  const width = widths.reduce((a, b) => Math.max(a, b), table.names.length);
  const formulas = new Map(table.formulas.map((cell) => [`${cell.line} ${cell.column}`, cell.text]));
  const across = (make) => Array.from({ length: width }, (_, index) => make(index + 1));
  const heading = (name, isHidden) => element("th", "", isHidden ? `${name} (hidden)` : name);
  const names = across((column) =>
    heading(table.names[column - 1] ?? letters(column - 1), table.hidden_columns.includes(column)),
  );
  const rows = table.rows.map((row, index) => {
    const line = table.lines[index];
    const isHidden = table.hidden_lines.includes(line);
    const values = across((column) => {
      const formula = formulas.get(`${line} ${column}`);
      const cell = element("td", formula ? "kg-Formula" : "", row[column - 1] || formula || "");
      cell.classList.toggle("kg-Hidden", isHidden || table.hidden_columns.includes(column));
      return Object.assign(cell, formula && { title: formula });
    });
    return element("tr", "", heading(line, isHidden), ...values);
  });
  const head = element("thead", "", element("tr", "", element("th", ""), ...names));
  return element("table", "", head, element("tbody", "", ...rows));
}

function gridNotes(table) {
  const count = `${table.rows.length} row${table.rows.length === 1 ? "" : "s"}`;
  const isMarked = table.format === "xlsx";
  return [
    table.more_rows ? `The first ${count}; the download has the rest.` : `All of it: ${count}.`,
    table.more_columns && "Only the first columns are shown.",
    "Parsed in a sandbox.",
    isMarked && "A cell marked ƒ is a formula: point at it to read it.",
    !isMarked && table.sheet && "In this format, formulas and hidden parts are not marked.",
  ];
}

// A spreadsheet's name for a column: A to Z, then AA.
function letters(column) {
  const last = String.fromCharCode(65 + (column % 26));
  return column < 26 ? last : letters(Math.floor(column / 26) - 1) + last;
}
