// Makes the viewers JupyterLab's only ones for records and files, and ties it to the start page.

import { executor } from "./cells.js";
import { FileViewer } from "./file.js";
import { ABCWidgetFactory, TextModelFactory, Widget } from "./jupyterlab.js";
import { IEditorLanguageRegistry, IRenderMimeRegistry, PageConfig } from "./jupyterlab.js";
import { fileIcon, notebookIcon } from "./jupyterlab.js";
import { RecordViewer } from "./record.js";
import { element } from "./viewer.js";

// The parts of a path are those of places.py: a day, "TIME MODEL ID", and the rest.
const IN_A_CONVERSATION = /^[^/]+\/([^/]*) [^/ ]+\/(.+)$/s;
const START = `${PageConfig.getBaseUrl()}review`;
// JupyterLab opens the path of its first address, and drops the fragment.
const FIRST = { path: PageConfig.getOption("treePath"), fragment: location.hash };

// With no format, JupyterLab loads none of a file's content. Each viewer fetches what it shows.
class NoContent extends TextModelFactory {
  get name() {
    return "no-content";
  }
  get fileFormat() {
    return null;
  }
}

function addViewer(registry, name, icon, create) {
  class Factory extends ABCWidgetFactory {
    createNewWidget(context) {
      const viewer = create(context);
      viewer.title.icon = icon;
      return viewer;
    }
  }
  registry.addWidgetFactory(new Factory({ name, modelName: "no-content", readOnly: true, fileTypes: [] }));
}

// JupyterLab goes by a file's name, which a cell or an upload chooses. This goes by its place.
function chooseViewersByPlace(registry) {
  for (const method of ["defaultWidgetFactory", "defaultRenderedWidgetFactory"]) {
    const byName = registry[method].bind(registry);
    registry[method] = (path) => {
      const rest = IN_A_CONVERSATION.exec(path)?.[2] ?? "";
      if (rest === "record.ipynb") return registry.getWidgetFactory("Record");
      return rest.includes("/") ? registry.getWidgetFactory("File") : byName(path);
    };
  }
}

function onOpening(registry, factories, act) {
  for (const factory of factories) {
    registry.addWidgetExtension(factory, { createNew: (widget, context) => void act(widget, context) });
  }
}

function startLink(text, href) {
  return Object.assign(element("a", "kg-Start", text), { href, target: "kernelgateway-start" });
}

// A copy remembers the forks that ran its cells, and its toolbar leads to their records.
async function linkToForks(panel, { model, ready, sessionContext }) {
  const links = new Widget();
  panel.toolbar.insertBefore("spacer", "forks", links);
  await ready;
  const show = () => {
    const id = sessionContext.session?.kernel?.id;
    const forks = [...new Set([model.getMetadata("forks"), id].flat().filter(Boolean))];
    if (id) model.setMetadata("forks", forks);
    const link = (fork, n) => startLink(`Record of run ${n + 1}`, `${START}?search=${encodeURIComponent(fork)}`);
    links.node.replaceChildren(...forks.map(link));
  };
  sessionContext.kernelChanged.connect(show);
  show();
}

function activate(app, rendermime, languages) {
  const registry = app.docRegistry;
  const shared = [rendermime, app.serviceManager.contents];
  registry.addModelFactory(new NoContent());
  addViewer(registry, "Record", notebookIcon, (context) => new RecordViewer(context, ...shared, languages));
  addViewer(registry, "File", fileIcon, (context) => new FileViewer(context, ...shared));
  chooseViewersByPlace(registry);

  // custom.css shows this in the tab. A new label would rename the file.
  onOpening(registry, ["Notebook", "Record", "File"], (widget, { path }) => {
    const conversation = IN_A_CONVERSATION.exec(path)?.[1];
    if (conversation) widget.title.dataset = { ...widget.title.dataset, conversation };
  });
  onOpening(registry, ["Notebook"], linkToForks);
  onOpening(registry, ["Record"], (viewer, { path }) => path === FIRST.path && viewer.setFragment(FIRST.fragment));

  const link = Object.assign(startLink("Conversations", START), { id: "kernelgateway-start" });
  app.shell.add(new Widget({ node: link }), "top", { rank: 1000 });
  window.name = "kernelgateway-lab";
  window.kernelgatewayOpen = async (path, fragment) => {
    await app.restored;
    const widget = await app.commands.execute("docmanager:open", { path });
    if (fragment) widget?.setFragment(fragment);
  };
}

const viewers = {
  id: "kernelgateway-review:viewers",
  autoStart: true,
  requires: [IRenderMimeRegistry, IEditorLanguageRegistry],
  activate,
};

export default [viewers, executor];
