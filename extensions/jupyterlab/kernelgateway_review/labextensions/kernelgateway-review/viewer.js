// What the viewers of a record and of a file share. Neither has an editor or a kernel.

import { MainAreaWidget, Panel, ServerConnection, ToolbarButton } from "./jupyterlab.js";
import { downloadIcon, refreshIcon } from "./jupyterlab.js";

const FOLLOW_MS = 2000;
// Each try may be logged as a read, or start a sandbox.
const RETRY_MS = 15_000;

// Strings among the children become text, never markup.
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// Calls `check` every few seconds while the widget is in view, until it is closed.
export async function follow(widget, check) {
  while (!widget.isDisposed) {
    await new Promise((resolve) => setTimeout(resolve, FOLLOW_MS));
    if (!widget.isDisposed && widget.isVisible && !document.hidden) await check();
  }
}

// A subclass has `draw(view)` and `fail(message)`, and may set `query`. See views.py for the data.
export class Viewer extends MainAreaWidget {
  query = {};
  #route;
  #version = null;
  #latestRequest = 0;
  #nextCheck = 0;

  constructor(context, route) {
    super({ content: new Panel() });
    this.context = context;
    this.#route = route;
    this.title.label = context.path.split("/").pop();
    this.content.addClass("kg-Viewer");
    this.#addButton("Check again", refreshIcon, () => this.load());
    this.#addButton("Download", downloadIcon, () => context.download());
    context.ready.then(async () => {
      await this.load();
      follow(this, () => Date.now() >= this.#nextCheck && this.load(this.#version));
    });
  }

  setFragment() {}

  // With a version, it changes nothing unless the server has a newer one.
  async load(version = null) {
    const request = ++this.#latestRequest;
    const isWanted = () => request === this.#latestRequest && !this.isDisposed;
    let pause = 0;
    this.#nextCheck = Infinity;
    try {
      const view = await this.#fetch(version === null ? this.query : { ...this.query, version });
      if (view && isWanted()) {
        this.#version = view.version;
        await this.draw(view);
      }
    } catch (error) {
      if (isWanted()) {
        this.#version = null;
        pause = RETRY_MS;
        this.fail(error.message);
      }
    }
    if (isWanted()) this.#nextCheck = Date.now() + pause;
  }

  async #fetch(query) {
    const settings = ServerConnection.makeSettings();
    const path = this.context.path.split("/").map(encodeURIComponent).join("/");
    const url = `${settings.baseUrl}review/${this.#route}/${path}?${new URLSearchParams(query)}`;
    const response = await ServerConnection.makeRequest(url, {}, settings);
    if (!response.ok) throw await ServerConnection.ResponseError.create(response);
    return response.status === 204 ? null : response.json();
  }

  #addButton(label, icon, onClick) {
    this.toolbar.addItem(label, new ToolbarButton({ label, icon, onClick }));
  }
}
