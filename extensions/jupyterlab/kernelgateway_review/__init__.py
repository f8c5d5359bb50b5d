"""The JupyterLab server extension behind `kernelgateway review`."""
