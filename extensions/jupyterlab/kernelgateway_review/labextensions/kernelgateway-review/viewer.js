// What the viewers of a record and of a file share. Neither has an editor or a kernel.

import { DocumentWidget, Panel, RenderMimeRegistry, ServerConnection } from "./jupyterlab.js";
import { ToolbarButton, Widget, downloadIcon, refreshIcon } from "./jupyterlab.js";

const FOLLOW_MS = 2000;
// Each try may be logged as a read, or start a sandbox.
const RETRY_MS = 15_000;
const PATIENCE_MS = 8000;

// Strings among the children become text, never markup.
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// A place for one widget at a time.
export class Slot extends Panel {
  #key;

  // `make` is called only if `key` has changed.
  put(key, make) {
    if (key === this.#key) return;
    this.#key = key;
    this.widgets[0]?.dispose();
    if (key) this.addWidget(make());
  }
}

// A subclass has `draw(view)`, and may set `query`. See views.py for the data.
export class Viewer extends DocumentWidget {
  query = {};
  banner = new Slot();
  #route;
  #version = null;
  #checked = null;
  #latestRequest = 0;
  #nextCheck = 0;

  constructor(context, route, rendermime, contents) {
    super({ context, content: new Panel() });
    this.#route = route;
    this.folder = context.path.split("/", 2).join("/");
    const resolver = new RenderMimeRegistry.UrlResolver({ path: `${this.folder}/any`, contents });
    this.rendermime = rendermime.clone({ resolver });
    this.content.addClass("kg-Viewer");
    this.content.addWidget(this.banner);
    this.say("kg-Note", "Checking…");
    this.addButton("Check again", refreshIcon, () => this.load());
    this.addButton("Download", downloadIcon, () => context.download());
    context.ready.then(() => this.#follow());
  }

  addButton(label, icon, onClick) {
    const button = new ToolbarButton({ label, icon, onClick });
    this.toolbar.addItem(label, button);
    return button;
  }

  say(className, text) {
    this.banner.put(text, () => new Widget({ node: element("p", className, text) }));
  }

  markdown(source) {
    const renderer = this.rendermime.createRenderer("text/markdown");
    const data = { "text/markdown": [source].flat().join("") };
    renderer.renderModel(this.rendermime.createModel({ data, trusted: false }));
    return renderer;
  }

  // With a version, it changes nothing unless the server has a newer one.
  async load(version = null) {
    const request = ++this.#latestRequest;
    const isWanted = () => request === this.#latestRequest && !this.isDisposed;
    const late = setTimeout(() => isWanted() && this.#doubt("Waiting for the gateway."), PATIENCE_MS);
    let pause = 0;
    this.#nextCheck = Infinity;
    try {
      const query = version === null ? this.query : { ...this.query, version };
      const view = await this.#fetch(query).finally(() => clearTimeout(late));
      if (isWanted()) this.#checked = new Date();
      if (view && isWanted()) {
        this.#version = view.version;
        await this.draw(view);
      }
    } catch (error) {
      pause = RETRY_MS;
      if (isWanted()) this.#doubt(error.message);
    }
    if (isWanted()) this.#nextCheck = Date.now() + pause;
  }

  // An outage is no verdict: it takes the green banner away, and does not bring the red one.
  #doubt(cause) {
    this.#version = null;
    const since = this.#checked ? ` since ${this.#checked.toISOString().slice(11, 19)} UTC` : " yet";
    this.say("alert alert-warning", `Not checked${since}. ${cause}`);
  }

  async #follow() {
    await this.load();
    while (!this.isDisposed) {
      await new Promise((resolve) => setTimeout(resolve, FOLLOW_MS));
      const isInView = !this.isDisposed && this.isVisible && !document.hidden;
      if (isInView && Date.now() >= this.#nextCheck) await this.load(this.#version);
    }
  }

  async #fetch(query) {
    const settings = ServerConnection.makeSettings();
    const path = this.context.path.split("/").map(encodeURIComponent).join("/");
    const url = `${settings.baseUrl}review/${this.#route}/${path}?${new URLSearchParams(query)}`;
    const response = await ServerConnection.makeRequest(url, {}, settings);
    if (!response.ok) throw await ServerConnection.ResponseError.create(response);
    return response.status === 204 ? null : response.json();
  }
}
