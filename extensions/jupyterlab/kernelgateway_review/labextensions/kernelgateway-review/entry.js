// The two functions through which JupyterLab loads a prebuilt extension. A bundler usually writes
// them; written out, they spare this project a build step and its users Node.
(window._JUPYTERLAB ??= {})["kernelgateway-review"] = {
  init(sharedPackages) {
    this.sharedPackages = sharedPackages;
  },
  async get(name) {
    const module = await import(name);
    return () => ({ __esModule: true, default: module.default });
  },
};
