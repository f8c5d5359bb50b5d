"""Uploaded tables: their summary, the fixed operations, and the one reader that serves both."""

from kernelgateway_ipython.tables.operations import run_operation
from kernelgateway_ipython.tables.report import TableError
from kernelgateway_ipython.tables.summary import read_table, summarize

__all__ = ["TableError", "read_table", "run_operation", "summarize"]
