"""Keeps compiled templates as Python keeps compiled modules, since compiling is most of what a small report costs."""

import contextlib
import sys
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket


class CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Jinja compiles a template again when its text has changed. Where nothing can be written, it does so each time."""

    def __init__(self, templates: Path) -> None:
        pattern = f"%s.jinja-{jinja2.__version__}.{sys.implementation.cache_tag}"
        super().__init__(str(templates / "__pycache__"), pattern)

    def load_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        if not sys.dont_write_bytecode:
            with contextlib.suppress(OSError):
                Path(self.directory).mkdir(exist_ok=True)
                super().dump_bytecode(bucket)
