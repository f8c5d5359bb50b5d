// A record under its verdict. It is no notebook to JupyterLab, so no command can run, clear, move
// or edit a cell of it. Only a newly verified record replaces it, together with the verdict.

import { OutputArea, OutputAreaModel, Panel, Widget, notebookIcon } from "./jupyterlab.js";
import { Viewer, element } from "./viewer.js";

// A long record is drawn in batches, so that the page answers meanwhile.
const CELLS_IN_A_BATCH = 100;

export class RecordViewer extends Viewer {
  #rendermime;
  #languages;
  #verdict = new Panel();
  #cells = new Panel();
  // By each cell's JSON, so that a live record keeps its place and redraws only what is new.
  #drawn = new Map();

  constructor(context, rendermime, languages) {
    super(context, "record");
    this.#rendermime = rendermime.clone({ resolver: context.urlResolver });
    this.#languages = languages;
    this.title.icon = notebookIcon;
    this.addClass("kg-Record");
    this.#cells.addClass("kg-Scrolls");
    this.#cells.node.tabIndex = 0;
    this.content.addWidget(this.#verdict);
    this.content.addWidget(this.#cells);
    this.#setVerdict(new Widget({ node: element("p", "kg-Note", "Verifying…") }));
  }

  async draw({ title, verdict, cells }) {
    this.title.label = title;
    this.#setVerdict(this.#markdown(verdict));
    const keys = cells.map((cell) => JSON.stringify(cell));
    const drawn = this.#keepOnly(new Set(keys));
    let added = 0;
    for (const [index, key] of keys.entries()) {
      if (drawn.has(key)) continue;
      drawn.set(key, this.#cell(cells[index]));
      this.#cells.insertWidget(index, drawn.get(key));
      if (++added % CELLS_IN_A_BATCH === 0) await new Promise((resolve) => setTimeout(resolve));
      if (drawn !== this.#drawn || this.isDisposed) return;
    }
  }

  fail(message) {
    this.#keepOnly(new Set());
    const text = [element("strong", "", "Not verified."), ` The record could not be fetched. ${message}`];
    this.#setVerdict(new Widget({ node: element("div", "alert alert-danger kg-verdict", ...text) }));
  }

  #keepOnly(keys) {
    const kept = new Map();
    for (const [key, widget] of this.#drawn) {
      if (keys.has(key)) kept.set(key, widget);
      else widget.dispose();
    }
    return (this.#drawn = kept);
  }

  #setVerdict(widget) {
    this.#verdict.widgets[0]?.dispose();
    this.#verdict.addWidget(widget);
  }

  #markdown(source) {
    const renderer = this.#rendermime.createRenderer("text/markdown");
    const data = { "text/markdown": [source].flat().join("") };
    renderer.renderModel(this.#rendermime.createModel({ data, trusted: false }));
    return renderer;
  }

  #cell({ cell_type, source, outputs, metadata }) {
    if (cell_type !== "code") return this.#markdown(source);
    const code = element("pre", "kg-Code", source);
    const colored = element("pre", "kg-Code");
    this.#languages
      .highlight(source, this.#languages.findBest("python"), colored)
      .then(() => colored.textContent === source && code.replaceWith(colored));
    const heading = element("div", "kg-Status", `Cell ${metadata.number} ${metadata.words}`);
    const model = new OutputAreaModel({ values: outputs, trusted: false });
    const cell = new Panel();
    cell.addClass("kg-Cell");
    cell.node.dataset.status = metadata.status;
    cell.addWidget(new Widget({ node: element("div", "", heading, code) }));
    cell.addWidget(new OutputArea({ model, rendermime: this.#rendermime }));
    return cell;
  }
}
