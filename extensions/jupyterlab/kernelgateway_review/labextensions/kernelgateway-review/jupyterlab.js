// The parts of the running JupyterLab that this extension uses.

async function shared(name) {
  const [version] = Object.values(window._JUPYTERLAB["kernelgateway-review"].sharedPackages[name]);
  return (await version.get())();
}

export const { ToolbarButton } = await shared("@jupyterlab/apputils");
export const { IEditorLanguageRegistry } = await shared("@jupyterlab/codemirror");
export const { PageConfig } = await shared("@jupyterlab/coreutils");
export const { ABCWidgetFactory, DocumentWidget, TextModelFactory } = await shared("@jupyterlab/docregistry");
export const { INotebookCellExecutor, runCell } = await shared("@jupyterlab/notebook");
export const { OutputArea, OutputAreaModel } = await shared("@jupyterlab/outputarea");
export const { IRenderMimeRegistry, RenderMimeRegistry } = await shared("@jupyterlab/rendermime");
export const { ServerConnection } = await shared("@jupyterlab/services");
export const { downloadIcon, fileIcon, notebookIcon, refreshIcon, searchIcon } = await shared(
  "@jupyterlab/ui-components",
);
export const { Panel, Widget } = await shared("@lumino/widgets");
