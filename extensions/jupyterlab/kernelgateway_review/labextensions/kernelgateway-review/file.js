// An input or artifact that is no text or picture: its hash, a download, and a table's first rows.

import { Widget, spreadsheetIcon } from "./jupyterlab.js";
import { Viewer, element } from "./viewer.js";

export class FileViewer extends Viewer {
  #body = new Widget();

  constructor(context, isTable) {
    super(context, "file");
    if (isTable) {
      this.query.table = "yes";
      this.title.icon = spreadsheetIcon;
    }
    this.#body.addClass("kg-File");
    this.content.addWidget(this.#body);
    this.#say(isTable ? "Reading it in a sandbox…" : "Checking…");
  }

  draw({ name, size, version, table, problem }) {
    const facts = [size, table?.format, table?.encoding, `SHA-256 ${version}`].filter(Boolean);
    const heading = element("p", "kg-Note", element("strong", "", name), ` · ${facts.join(" · ")}`);
    const none = `${problem ?? "This kind of file has no preview."} Download it to read it.`;
    const parts = table ? this.#table(table) : [element("p", "alert alert-info", none)];
    this.#body.node.replaceChildren(heading, ...parts);
  }

  fail(message) {
    this.#body.node.replaceChildren(element("p", "alert alert-danger", message));
  }

  #say(message) {
    this.#body.node.replaceChildren(element("p", "kg-Note", message));
  }

  #table(table) {
    const width = Math.max(table.names.length, ...table.rows.map((row) => row.length));
    const across = (make) => Array.from({ length: width }, (_, column) => make(column));
    const names = across((column) => element("th", "", table.names[column] ?? letters(column)));
    const rows = table.rows.map((row, index) => {
      const values = across((column) => element("td", "", row[column] ?? ""));
      return element("tr", "", element("th", "", table.lines[index]), ...values);
    });
    const head = element("thead", "", element("tr", "", element("th", ""), ...names));
    const grid = element("table", "", head, element("tbody", "", ...rows));
    const count = `${rows.length} row${rows.length === 1 ? "" : "s"}`;
    const notes = [
      table.more_rows ? `The first ${count}; the download has the rest.` : `All of it: ${count}.`,
      table.more_columns && `Only the first ${width} columns are shown.`,
      "Parsed in a sandbox, without formatting or formulas.",
      table.doubt,
    ];
    const tabs = table.sheets.map((sheet, n) => this.#tab(sheet, table.labels[n], table.sheet));
    return [
      element("div", "kg-Sheets", ...tabs),
      element("div", "kg-Scrolls", grid),
      element("p", "kg-Note", notes.filter(Boolean).join(" ")),
    ];
  }

  #tab(sheet, label, shown) {
    const button = element("button", "", label);
    button.setAttribute("aria-pressed", sheet === shown);
    button.onclick = () => {
      this.query.sheet = sheet;
      this.#say("Reading the sheet in a sandbox…");
      this.load();
    };
    return button;
  }
}

// A spreadsheet's name for a column: A to Z, then AA.
function letters(column) {
  const last = String.fromCharCode(65 + (column % 26));
  return column < 26 ? last : letters(Math.floor(column / 26) - 1) + last;
}
