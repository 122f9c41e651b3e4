#!/usr/bin/env python3
"""Fail if the source files of a crate import each other in a cycle, or if its folders do.

A file imports another if a `use` or a path in its code names an item that the other defines. Re-exports
are followed to the definition. A `mod` line or a `pub use` is no import until the file's own code names the
item. Code under `#[cfg(test)]` is left out. Method calls are not followed, since that needs types.
"""

import argparse
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

TOKEN = re.compile(
    r"""
      (?P<ignored>
          //[^\n]* | /\*.*?\*/
        | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes)
        | [bc]?"(?:\\.|[^"\\])*"
        | b?'(?:\\.[^']*|[^'\\])' | '\w+
      )
    | (?:r\#)?\w+ | :: | \.\. | \S
    """,
    re.VERBOSE | re.DOTALL,
)
DEFINING_KEYWORDS = {"struct", "enum", "union", "trait", "type", "fn", "const", "static"}
TEST_ONLY = (["#", "[", "cfg", "(", "test", ")"], ["#", "[", "cfg", "(", "all", "(", "test"])
OPENING = {"(", "[", "{"}
CLOSING = {")", "]", "}"}

RustPath = tuple[str, ...]
# For each importer and each thing that it imports from, the items that it names.
Graph = dict[str, dict[str, set[str]]]


@dataclass(eq=False)
class Module:
    file: Path
    name: str
    parent: "Module | None"
    children: dict[str, "Module"] = field(default_factory=dict)
    definitions: set[str] = field(default_factory=set)
    imports: dict[str, RustPath] = field(default_factory=dict)
    globs: list[RustPath] = field(default_factory=list)
    # Every path that the code or a private `use` names.
    mentions: set[RustPath] = field(default_factory=set)

    def lineage(self) -> list["Module"]:
        """From the crate's root down to this module."""
        return [*self.parent.lineage(), self] if self.parent else [self]

    def walk(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


def tokens_of(file: Path) -> list[str]:
    matches = TOKEN.finditer(file.read_text(encoding="utf-8"))
    return [match.group() for match in matches if not match.group("ignored")]


def end_of_group(tokens: list[str], start: int) -> int:
    """The index after the bracket that closes the one at `start`."""
    depth = 0
    for index in range(start, len(tokens)):
        depth += (tokens[index] in OPENING) - (tokens[index] in CLOSING)
        if depth == 0:
            return index + 1
    return len(tokens)


def end_of_item(tokens: list[str], index: int) -> int:
    """The index after the item, statement or field that starts at `index`."""
    is_item = False
    while index < len(tokens) and tokens[index] not in CLOSING:
        token = tokens[index]
        is_item = is_item or token in DEFINING_KEYWORDS or token == "impl"
        index = end_of_group(tokens, index) if token in OPENING else index + 1
        if token in ("{", ";") or (token == "," and not is_item):
            break
    return index


def use_tree(tokens: deque[str], prefix: RustPath = ()) -> Iterator[tuple[str, RustPath]]:
    """Each name that a `use` tree binds, with its path. A glob's name is `*`."""
    path = prefix
    alias = None
    while tokens and tokens[0] not in (",", "}"):
        token = tokens.popleft()
        if token == "{":
            while tokens[0] != "}":
                yield from use_tree(tokens, path)
                if tokens[0] == ",":
                    tokens.popleft()
            tokens.popleft()
            return
        if token == "*":
            alias = "*"
        elif token == "as":
            alias = tokens.popleft()
        elif token != "::" and not (token == "self" and path):
            path += (token,)
    yield alias or path[-1], path


def is_public(tokens: list[str], keyword: int) -> bool:
    before = tokens[max(keyword - 4, 0) : keyword]
    return before[-1:] == ["pub"] or before[:2] == ["pub", "("]


def read_use(module: Module, tokens: list[str], index: int) -> int:
    end = tokens.index(";", index)
    for name, path in use_tree(deque(tokens[index + 1 : end])):
        if name == "*":
            module.globs.append(path)
            continue
        module.imports[name] = path
        if not is_public(tokens, index):
            module.mentions.add(path)
    return end


def read_mod(module: Module, tokens: list[str], index: int, folder: Path) -> int:
    name = tokens[index + 1]
    if tokens[index + 2] == "{":
        end = end_of_group(tokens, index + 2)
        file = module.file
        body = tokens[index + 3 : end - 1]
    else:
        end = index + 3
        file = folder / f"{name}.rs"
        if not file.exists():
            file = folder / name / "mod.rs"
        body = tokens_of(file)
    module.children[name] = Module(file, name, module)
    read_module(module.children[name], body, folder / name)
    return end


def read_path(module: Module, tokens: list[str], index: int) -> int:
    path = [tokens[index]]
    while tokens[index + 1 : index + 2] == ["::"] and tokens[index + 2].isidentifier():
        index += 2
        path.append(tokens[index])
    module.mentions.add(tuple(path))
    return index + 1


def read_module(module: Module, tokens: list[str], folder: Path) -> None:
    """Fills in `module` from its tokens. Its children's files are in `folder`."""
    index = 0
    depth = 0
    while index < len(tokens):
        token = tokens[index]
        previous = tokens[index - 1] if index else ""
        if token == "#" and any(tokens[index : index + len(start)] == start for start in TEST_ONLY):
            index = end_of_item(tokens, index)
        elif token == "use" and tokens[index + 1] != "<":
            index = read_use(module, tokens, index)
        elif token == "mod" and tokens[index + 1].isidentifier():
            index = read_mod(module, tokens, index, folder)
        elif previous in DEFINING_KEYWORDS and depth == 0 and token.isidentifier():
            module.definitions.add(token)
            index += 1
        elif token.isidentifier() and previous not in (".", "::", "fn"):
            index = read_path(module, tokens, index)
        else:
            depth += (token in OPENING) - (token in CLOSING)
            index += 1


@dataclass(frozen=True)
class Target:
    module: Module
    # None for the module itself.
    item: str | None = None


Pending = frozenset[tuple[Module, str]]


def look_up(module: Module, name: str, pending: Pending, wants_module: bool) -> Target | None:
    """What `name` means in `module`, if this crate defines it. `pending` ends circular look-ups."""
    if name in module.children and wants_module:
        return Target(module.children[name])
    if name in module.definitions or module.imports.get(name) == (name,):
        return Target(module, name)
    if (module, name) in pending:
        return None
    pending |= {(module, name)}
    if name in module.imports:
        return resolve(module, module.imports[name], pending)
    if name in module.children:
        return Target(module.children[name])
    for glob in module.globs:
        source = resolve(module, glob, pending)
        if source and not source.item and (found := look_up(source.module, name, pending, wants_module)):
            return found
    return None


def resolve(module: Module, path: RustPath, pending: Pending = frozenset()) -> Target | None:
    """Where the item that `path` names in `module` is defined, or None if that is in another crate."""
    for position, name in enumerate(path):
        if name == "crate":
            module = module.lineage()[0]
        elif name == "super":
            module = module.parent or module
        elif name != "self":
            target = look_up(module, name, pending, wants_module=position + 1 < len(path))
            if target is None and position > 0 and name not in module.imports:
                # Only a macro can have defined it.
                return Target(module, name)
            if target is None or target.item:
                return target
            module = target.module
    return Target(module)


def enclosing_folder(module: Module, other: Module) -> str | None:
    """The largest folder that holds `module` and not `other`, with the file that declares it."""
    outermost = next((outer for outer in module.lineage() if outer not in other.lineage()), None)
    if outermost is None or all(inner.file == outermost.file for inner in outermost.walk()):
        return None
    return "".join(f"{outer.name}/" for outer in outermost.lineage()[1:])


def import_graphs(root_file: Path) -> tuple[Graph, Graph]:
    """The imports between files, and the same imports between the files and folders that are siblings."""
    root = Module(root_file, "crate", None)
    read_module(root, tokens_of(root_file), root_file.parent)
    files: Graph = defaultdict(lambda: defaultdict(set))
    siblings: Graph = defaultdict(lambda: defaultdict(set))
    for module in root.walk():
        for path in module.mentions:
            target = resolve(module, path)
            if target is None or target.item is None or target.module.file == module.file:
                continue
            importer = module.file.relative_to(root_file.parent).as_posix()
            source = target.module.file.relative_to(root_file.parent).as_posix()
            files[importer][source].add(target.item)
            own_folder = enclosing_folder(module, target.module)
            other_folder = enclosing_folder(target.module, module)
            item = f"{target.item} (in {importer})" if own_folder else target.item
            siblings[own_folder or importer][other_folder or source].add(item)
    return files, siblings


def reachable(graph: Graph, start: str) -> set[str]:
    found: set[str] = set()
    queue = [start]
    while queue:
        new = graph.get(queue.pop(), {}).keys() - found
        found |= new
        queue.extend(new)
    return found


def cycles(graph: Graph) -> list[list[str]]:
    """The groups in which each member imports every other, directly or not."""
    reach = {node: reachable(graph, node) for node in graph}
    groups = {frozenset(other for other in reach[node] if node in reach.get(other, ())) for node in graph}
    return sorted(sorted(group) for group in groups if group)


def report(root_file: Path) -> int:
    """Prints a crate's cycles, and returns their number."""
    files, siblings = import_graphs(root_file)
    found = [(files, group) for group in cycles(files)]
    found += [(siblings, group) for group in cycles(siblings) if any(name.endswith("/") for name in group)]
    for graph, group in found:
        print(f"{root_file.parent}: a cycle of imports joins {', '.join(group)}")
        for importer in group:
            for source in sorted(graph[importer].keys() & set(group)):
                print(f"    {importer} -> {source}: {', '.join(sorted(graph[importer][source]))}")
    return len(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crates", nargs="*", type=Path, help="crate folders (default: all under crates/)")
    every_crate = sorted(file.parent for file in Path(__file__).parents[1].glob("crates/*/Cargo.toml"))
    found = 0
    for crate in parser.parse_args().crates or every_crate:
        roots = [file for name in ("lib.rs", "main.rs") if (file := crate / "src" / name).exists()]
        if not roots:
            parser.error(f"{crate} has no src/lib.rs or src/main.rs")
        found += sum(report(root_file) for root_file in roots)
    sys.exit(1 if found else 0)


if __name__ == "__main__":
    main()
