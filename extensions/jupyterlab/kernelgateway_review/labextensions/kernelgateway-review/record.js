// A record under its verdict. It is no notebook to JupyterLab, so no command can run, clear, move
// or edit a cell of it. Only a newly verified record replaces it, together with the verdict.

import { OutputArea, OutputAreaModel, Panel, Widget, downloadIcon, searchIcon } from "./jupyterlab.js";
import { Slot, Viewer, element } from "./viewer.js";

// A long record is drawn in batches, so that the page answers meanwhile.
const CELLS_IN_A_BATCH = 100;
const FAILED = '.kg-Cell:not([data-status="ok"], [data-status="running"], [data-status="pending_approval"])';

export class RecordViewer extends Viewer {
  #languages;
  #found = new Slot();
  #cells = new Panel();
  // By each cell's JSON, so that a live record keeps its place and redraws only what is new.
  #drawn = new Map();
  #nextFailed;
  #chosen = 0;
  // A cell's number, or "found", until that has been drawn and brought into view.
  #wanted = null;
  // Text and outputs get their height late. This keeps a place in view until the reader takes over.
  #scrollBack = null;
  #resizes = new ResizeObserver(() => this.#scrollBack?.());

  constructor(context, rendermime, contents, languages) {
    super(context, "record", rendermime, contents);
    this.#languages = languages;
    this.addClass("kg-Record");
    this.title.className += " kg-RecordTab";
    this.#found.addClass("kg-Found");
    this.#cells.addClass("kg-Scrolls");
    this.#cells.node.tabIndex = 0;
    for (const input of ["wheel", "pointerdown", "keydown"]) {
      this.node.addEventListener(input, () => (this.#scrollBack = null), { passive: true });
    }
    this.content.addWidget(this.#found);
    this.content.addWidget(this.#cells);
    this.addButton("Download with files", downloadIcon, async () => {
      const href = await contents.getDownloadUrl(`${this.folder}/bundle.zip`);
      Object.assign(element("a", ""), { href, download: "" }).click();
    });
    this.#nextFailed = this.addButton("Next failed cell", searchIcon, () => {
      const failed = [...this.node.querySelectorAll(FAILED)].map((cell) => Number(cell.dataset.number));
      this.#choose(failed.find((number) => number > this.#chosen) ?? failed[0]);
    });
  }

  // "#cell-3" comes from a link, and "#find=180,667.75" from the start page.
  setFragment(fragment) {
    const find = new URLSearchParams(fragment.slice(1)).get("find");
    if (find) {
      this.query = { find };
      this.#wanted = "found";
      if (this.context.isReady) this.load();
    } else if (/^#cell-\d+$/.test(fragment)) {
      this.#choose(Number(fragment.slice("#cell-".length)));
    }
  }

  async draw({ verdict, found, show, cells }) {
    const page = this.#cells.node;
    const wasAtTheEnd = page.scrollTop > 0 && page.scrollTop + page.clientHeight > page.scrollHeight - 50;
    this.banner.put(verdict, () => this.markdown(verdict));
    this.#found.put(found, () => this.markdown(found));
    const keys = cells.map((cell) => JSON.stringify(cell));
    const drawn = this.#keepOnly(new Set(keys));
    let added = 0;
    for (const [index, key] of keys.entries()) {
      if (drawn.has(key)) continue;
      drawn.set(key, this.#cell(cells[index]));
      this.#cells.insertWidget(index, drawn.get(key));
      this.#resizes.observe(drawn.get(key).node);
      if (++added % CELLS_IN_A_BATCH === 0) await new Promise((resolve) => setTimeout(resolve));
      if (drawn !== this.#drawn || this.isDisposed) return;
    }
    this.#nextFailed.enabled = Boolean(this.node.querySelector(FAILED));
    if (this.#wanted) this.#choose(this.#wanted === "found" ? show : this.#wanted);
    else if (wasAtTheEnd && added) this.#hold(() => (page.scrollTop = page.scrollHeight));
  }

  #choose(number) {
    const cell = this.node.querySelector(`.kg-Cell[data-number="${number}"]`);
    this.#wanted = cell ? null : number;
    if (!cell) return;
    this.#chosen = number;
    this.node.querySelector(".kg-Chosen")?.classList.remove("kg-Chosen");
    cell.classList.add("kg-Chosen");
    this.#hold(() => cell.scrollIntoView());
  }

  #hold(scroll) {
    this.#scrollBack = scroll;
    scroll();
  }

  #keepOnly(keys) {
    const kept = new Map();
    for (const [key, widget] of this.#drawn) {
      if (keys.has(key)) kept.set(key, widget);
      else widget.dispose();
    }
    return (this.#drawn = kept);
  }

  #cell({ cell_type, source, outputs, metadata }) {
    if (cell_type !== "code") return this.markdown(source);
    const code = element("pre", "kg-Code", source);
    const colored = element("pre", "kg-Code");
    this.#languages
      .highlight(source, this.#languages.findBest("python"), colored)
      .then(() => colored.textContent === source && code.replaceWith(colored));
    const heading = element("div", "kg-Status", `Cell ${metadata.number} ${metadata.words}`);
    const model = new OutputAreaModel({ values: outputs, trusted: false });
    const cell = new Panel();
    cell.addClass("kg-Cell");
    Object.assign(cell.node.dataset, { status: metadata.status, number: metadata.number });
    cell.addWidget(new Widget({ node: heading }));
    // Above the code, where no output can imitate it.
    if (metadata.links) cell.addWidget(this.markdown(metadata.links));
    cell.addWidget(new Widget({ node: element("div", "", code) }));
    cell.addWidget(new OutputArea({ model, rendermime: this.rendermime }));
    return cell;
  }
}
