"""From LLVM's text to an object file. It also runs as a script, so it imports nothing from the package."""

import sys
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm


def machine(cpu: str, features: str) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu, features, opt=1, reloc="pic", codemodel="small", jit=True)


def parsed(text: str) -> Any:
    module = llvm.parse_assembly(text)
    module.triple = llvm.get_process_triple()
    module.verify()
    return module


def object_file(text: str, cpu: str, features: str) -> bytes:
    return machine(cpu, features).emit_object(parsed(text))


if __name__ == "__main__":
    source, target, cpu, features = sys.argv[1:]
    Path(target).write_bytes(object_file(Path(source).read_text(), cpu, features))
