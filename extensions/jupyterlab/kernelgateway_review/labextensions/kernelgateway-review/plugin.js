// Makes the viewers JupyterLab's own for records and files, and ties it to the start page.

import { executor } from "./cells.js";
import { FileViewer } from "./file.js";
import { ABCWidgetFactory, TextModelFactory, Widget } from "./jupyterlab.js";
import { IEditorLanguageRegistry, IRenderMimeRegistry } from "./jupyterlab.js";
import { notebookIcon, spreadsheetIcon } from "./jupyterlab.js";
import { RecordViewer } from "./record.js";
import { element, follow } from "./viewer.js";

const TEXT_TABLES = [".csv", ".tsv", ".tab", ".jsonl", ".ndjson"];
const TABLES = [
  ...TEXT_TABLES.flatMap((ending) => [ending, `${ending}.gz`]),
  ...[".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".parquet", ".pq"],
  ...[".docx", ".pptx", ".pdf"], // their pages take the place of sheets
];
const ONLY_DOWNLOADED = [".zip", ".db", ".sqlite", ".duckdb", ".pkl"];
// The parts of a path are those of places.py: a day, "TIME MODEL ID", and the rest.
const IN_A_CONVERSATION = /^[^/]+\/([^/]*) [^/ ]+\/(.+)$/;

// With no format, JupyterLab loads none of a file's content. Each viewer fetches what it shows.
class NoContent extends TextModelFactory {
  get name() {
    return "no-content";
  }
  get fileFormat() {
    return null;
  }
}

function addViewer(app, name, fileType, create) {
  class Factory extends ABCWidgetFactory {
    createNewWidget(context) {
      return create(context);
    }
  }
  const types = { fileTypes: [name], defaultFor: [name], defaultRendered: [name] };
  app.docRegistry.addFileType({ name, ...fileType });
  app.docRegistry.addWidgetFactory(
    new Factory({ name, modelName: "no-content", readOnly: true, ...types }),
  );
}

function onOpening(app, factories, act) {
  for (const factory of factories) {
    app.docRegistry.addWidgetExtension(factory, {
      createNew: (widget, context) => void act(widget, context, IN_A_CONVERSATION.exec(context.path)),
    });
  }
}

// A live conversation may replace a file that is open.
async function reloadIfReplaced(app, context) {
  const now = await app.serviceManager.contents.get(context.path, { content: false }).catch(() => null);
  if (now && context.isReady && now.last_modified !== context.contentsModel.last_modified) {
    await context.revert().catch(() => null); // JupyterLab has shown the reason
  }
}

function activate(app, rendermime, languages) {
  const open = (path, factory) => app.commands.execute("docmanager:open", { path, factory });

  app.docRegistry.addModelFactory(new NoContent());
  const record = { pattern: "^record\\.ipynb$", extensions: [], icon: notebookIcon };
  addViewer(app, "Record", record, (context) => new RecordViewer(context, rendermime, languages));
  const table = { extensions: TABLES, icon: spreadsheetIcon };
  addViewer(app, "Table", table, (context) => new FileViewer(context, true));
  addViewer(app, "File", { extensions: ONLY_DOWNLOADED }, (context) => new FileViewer(context, false));

  // Open With ▸ Notebook would give a record that Shift+Enter can change.
  onOpening(app, ["Notebook"], async (panel, context, place) => {
    if (place?.[2] !== "record.ipynb") return;
    panel.content.hide();
    await context.ready;
    panel.dispose();
    open(context.path, "Record");
  });
  // custom.css shows this in the tab. A new label would rename the file.
  onOpening(app, ["Notebook", "Editor", "Image", "Table", "File"], (widget, _, place) => {
    if (place) widget.title.dataset = { ...widget.title.dataset, conversation: place[1] };
  });
  onOpening(app, ["Editor", "Image"], (widget, context, place) => {
    if (place?.[2].includes("/")) follow(widget, () => reloadIfReplaced(app, context));
  });

  const link = Object.assign(element("a", "kg-Start", "Conversations"), {
    id: "kernelgateway-start",
    href: "/review",
    target: "kernelgateway-start",
  });
  app.shell.add(new Widget({ node: link }), "top", { rank: 1000 });
  window.name = "kernelgateway-lab";
  window.kernelgatewayOpen = (path) => app.restored.then(() => open(path));
}

const viewers = {
  id: "kernelgateway-review:viewers",
  autoStart: true,
  requires: [IRenderMimeRegistry, IEditorLanguageRegistry],
  activate,
};

export default [viewers, executor];
