// A copy gets its sandbox with the first cell that runs. JupyterLab's own executor would drop the
// other cells of Run All while that sandbox starts, so this one makes them wait.

import { INotebookCellExecutor, runCell } from "./jupyterlab.js";

const starting = new WeakMap();

function start(session) {
  if (!starting.has(session)) {
    starting.set(session, session.startKernel().finally(() => starting.delete(session)));
  }
  return starting.get(session);
}

async function runWhenStarted(options) {
  const { cell, sessionContext: session } = options;
  if (cell.model.type === "code" && session && (session.hasNoKernel || starting.has(session))) {
    await start(session);
    if (session.hasNoKernel) return false; // JupyterLab has shown the reason
  }
  return runCell(options);
}

export const executor = {
  id: "kernelgateway-review:executor",
  autoStart: true,
  provides: INotebookCellExecutor,
  activate: () => ({ runCell: runWhenStarted }),
};
