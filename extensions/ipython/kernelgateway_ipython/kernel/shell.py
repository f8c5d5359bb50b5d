"""ipykernel's shell, keeping no results and sending all output through one publisher."""

import ast
import builtins
import contextlib
import contextvars
import hashlib
import re
import sys
import traceback
from collections.abc import Coroutine
from typing import Any, NoReturn

from ipykernel.compiler import XCachingCompiler
from ipykernel.zmqshell import ZMQInteractiveShell
from IPython.core.async_helpers import get_asyncio_loop
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.inputtransformer2 import TransformerManager
from traitlets import Callable, Instance, Type

from kernelgateway_ipython.kernel import commands, remarks
from kernelgateway_ipython.kernel.formatters import Formatter
from kernelgateway_ipython.kernel.publisher import Publisher
from kernelgateway_ipython.kernel.tracebacks import CELL_PREFIX, error_content
from kernelgateway_ipython.office.pages import show_pages, to_pdf

# The running cell's code, and what its magics run for it.
cell_files: set[str] = set()
cell_trees: list[ast.Module] = []


class Compiler(XCachingCompiler):
    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        """Depends on the code alone, so that a warning reads the same in a replay."""
        name = f"{CELL_PREFIX}{hashlib.sha256(raw_code.encode(errors='replace')).hexdigest()[:8]}>"
        cell_files.add(name)
        return name

    def ast_parse(self, source: str, filename: str = "<unknown>", symbol: str = "exec") -> Any:
        tree = super().ast_parse(source, filename, symbol)
        if isinstance(tree, ast.Module):
            cell_trees.append(tree)
        return tree


class _Transformer(TransformerManager):
    """Tokenising is slow, and most cells have nothing that could be IPython's own syntax."""

    _MAYBE_SPECIAL = re.compile(r"[%!?]|^\s*[,;/]")

    def do_token_transforms(self, lines: list[str]) -> Any:
        special = any(map(self._MAYBE_SPECIAL.search, lines))
        return super().do_token_transforms(lines) if special else lines


class _Value(DisplayHook):
    shell: "Shell"

    def __call__(self, result: Any = None) -> None:
        if result is None or self.semicolon_at_end_of_expression(self.shell.code):
            return
        builtins._ = result  # type: ignore[attr-defined]
        self.shell.formatter_error = None
        data, metadata = self.compute_format_data(result)
        if data:
            self.shell.publish("execute_result", {"data": data, "metadata": metadata})
            if self.shell.publisher:
                self.shell.publisher.table(result)
        elif self.shell.formatter_error:
            self.shell.error = self.shell.formatter_error


class _Displays(DisplayPublisher):
    shell: "Shell"

    def publish(  # type: ignore[override]
        self,
        data: Any,
        metadata: Any = None,
        *,
        transient: Any = None,
        update: bool = False,
        **_: Any,
    ) -> None:
        content = {"data": data, "metadata": metadata or {}, "transient": transient or {}}
        self.shell.publish("update_display_data" if update else "display_data", content)

    def clear_output(self, wait: bool = False) -> None:
        self.shell.publish("clear_output", {"wait": bool(wait)})


def _exit(code: object = None) -> NoReturn:
    """With no status, `exit()` asks a notebook to end its kernel, and that is refused."""
    raise SystemExit("a cell cannot end its kernel" if code is None else code)


def _is_success(ending: SystemExit) -> bool:
    return ending.code is None or (isinstance(ending.code, int) and ending.code == 0)


def _run_keeping_context(cell: Coroutine[Any, Any, Any]) -> Any:
    """A task runs in a copy of the context, where settings such as decimal's would be lost."""
    loop, context = get_asyncio_loop(), contextvars.copy_context()
    try:
        return loop.run_until_complete(loop.create_task(cell, context=context))
    finally:
        for variable, value in context.items():
            variable.set(value)


class Shell(ZMQInteractiveShell):
    displayhook_class = Type(_Value)  # type: ignore[assignment]
    display_pub_class = Type(_Displays)  # type: ignore[assignment]

    input_transformer_manager = Instance(_Transformer, ())
    loop_runner = Callable(_run_keeping_context)

    configurables: list[Any]
    display_formatter: Formatter
    payload_manager: Any
    publisher: Publisher | None = None
    code = ""
    # The last cell ended early and well, with `sys.exit(0)`.
    exited = False
    # The content of the `error` message for the cell that is running, once it has failed.
    error: dict[str, Any] | None = None
    formatter_error: dict[str, Any] | None = None

    def publish(self, msg_type: str, content: dict[str, Any]) -> None:
        if self.publisher:  # there is none during the warm-up
            self.publisher.output(msg_type, content)

    def run(self, code: str) -> dict[str, Any] | None:
        """Run one cell. Gives its error, if it has one."""
        self.code, self.error = code, None
        cell_files.clear()
        cell_trees.clear()
        result = self.run_cell(code)
        commands.end_script_thread(self.magics_manager.registry)
        failure = result.error_before_exec or result.error_in_exec
        remarks.note_missing_module(failure)
        self.exited = isinstance(failure, SystemExit) and _is_success(failure)
        if self.exited:
            remarks.add("exit")
        elif failure is not None and self.error is None:
            self.error = error_content(failure, cell_files)
        if failure is not None:
            # The frames are in a reference cycle, and would hold their variables until some later
            # collection.
            traceback.clear_frames(failure.__traceback__)
        self.last_execution_result = None
        self.payload_manager.clear_payload()
        return self.error

    def system(self, cmd: str) -> None:
        self.user_ns["_exit_code"] = commands.run(self.var_expand(cmd, depth=1))

    system_piped = system

    def should_run_async(self, raw_cell: str, **options: Any) -> bool:
        """The stock shell compiles every cell once more to find out."""
        code = options.get("transformed_cell") or raw_cell
        return ("await" in code or "async" in code) and super().should_run_async(
            raw_cell, **options
        )

    def init_display_formatter(self) -> None:
        self.display_formatter = Formatter(parent=self)
        self.configurables.append(self.display_formatter)

    def init_environment(self) -> None:
        """The stock shell asks every library for colour."""

    def init_user_ns(self) -> None:
        super().init_user_ns()
        for namespace in (self.user_ns, self.user_ns_hidden):
            namespace.update(exit=_exit, quit=_exit, show_pages=show_pages, to_pdf=to_pdf)

    def payloadpage_page(self, strg: Any, *_: Any, **__: Any) -> None:
        print(strg["text/plain"] if isinstance(strg, dict) else strg)

    def enable_gui(self, gui: Any = None) -> None:
        """There is no screen, so no event loop to hook."""

    def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:
        if (error := (exc_tuple or sys.exc_info())[1]) is None:
            return
        content = error_content(error, cell_files)
        if self.display_formatter.depth:
            if isinstance(error, KeyboardInterrupt) or self.display_formatter.drawing:
                raise error
            self.formatter_error = content
            print("A formatter failed:", *content["traceback"], sep="\n", file=sys.stderr)
        elif not (isinstance(error, SystemExit) and _is_success(error)):
            self.error = content

    def showsyntaxerror(self, *_: Any, **__: Any) -> None:
        self.showtraceback()

    def showindentationerror(self) -> None:
        self.showtraceback()

    def _tee(self, channel: str) -> contextlib.nullcontext[None]:  # type: ignore[override]
        """The stock shell keeps a copy of everything printed."""
        return contextlib.nullcontext()
