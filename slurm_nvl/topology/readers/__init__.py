"""Reading inventories. A file's content, never its extension, says what it is."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from slurm_nvl import nvidia_smi
from slurm_nvl.errors import NvlError
from slurm_nvl.files import read_text
from slurm_nvl.tables import Header
from slurm_nvl.topology import slurm_file
from slurm_nvl.topology.readers import columns, domains, exports, fanout, infiniband, netbox, plain
from slurm_nvl.topology.sources import HEAD, MAX_FILE_BYTES, Kind, Source, UnrecognisedError

MAX_FILES = 100_000

_STDIN = "standard input"
_JSON = re.compile(r'\s*(?:\{|\[\s*[\[{\]"])')
_YAML = re.compile(
    r"""^[ \t]*["']?(?:racks|apiVersion|Instances)["']?[ \t]*:(?:[ \t]*(?:[#&\[{].*)?$| v1)"""
    r"|^[ \t]*-[ \t{]+(?:name|rack|nodes)[ \t]*:|^resourceStatus:",
    re.IGNORECASE | re.MULTILINE,
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_FENCE_OR_COMMENT = re.compile(r"^[ \t]*(?:```|//).*", re.MULTILINE)
_EXTENSIONS = re.compile(r"(?:\.(?:xml|txt|csv|out|log|stdout))+$", re.IGNORECASE)
_TOOL_NAME = re.compile(r"^(?:nvidia[-_]?)?smi(?:[-_.]q)?(?:[-_.]|$)|[-_.](?:nvidia[-_]?)?smi(?:[-_.]q)?$")


Files = list[tuple[str, bool]]  # each with whether it was only found in a folder


def read_inventories(
    paths: Sequence[str], watch: Callable[[Files], Iterable[tuple[str, bool]]] = iter
) -> list[Source]:
    """What these files and folders say. `watch` may wrap the list of files in a progress bar."""
    return [_read_file(path, in_folder) for path, in_folder in watch(_list_files(paths))]


def _list_files(paths: Sequence[str]) -> Files:
    files: dict[str, bool] = {}
    for path in paths:
        if not os.path.isdir(path):
            files[path] = False
            continue
        found = sorted(_walk(path))
        if not found:
            raise NvlError(f"the folder {path} has no files.")
        files = dict.fromkeys(found, True) | files
    return sorted(files.items())


def _walk(top: str) -> Iterator[str]:
    count = 0
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        count += len(names) + 1
        if count > MAX_FILES:
            raise NvlError(f"the folder {top} has more than {MAX_FILES:,} files.")
        paths = (os.path.join(folder, name) for name in names if not name.startswith("."))
        yield from filter(os.path.isfile, paths)


def _read_file(path: str, in_folder: bool) -> Source:
    """`-` is standard input. In a folder, a stray file is reported rather than refused."""
    text = read_text("/dev/stdin" if path == "-" else path, MAX_FILE_BYTES)
    try:
        return read(text, _STDIN if path == "-" else path)
    except UnrecognisedError:
        if not in_folder:
            raise
    source = Source(path)
    if text.strip():
        source.problem(0, f"skipped, as it is no inventory. It starts {text.strip()[:60]!r}.")
    else:
        _read_one_node(text, source)
    return source


def read(text: str, path: str) -> Source:
    text = _as_before_pasting(text)
    source, head = Source(path), text[:HEAD]
    if head.lstrip().startswith("<") and nvidia_smi.is_xml(head):
        _read_one_node(text, source)
    elif head.startswith(("PK\x03\x04", "\xd0\xcf")):
        raise UnrecognisedError(f"{path} is a workbook or an archive.\nSave the sheet as CSV, or unpack it.")
    elif form := slurm_file.form_of(head):
        return from_slurm_file(slurm_file.parse(text, path, form), Kind.SLURM_FILE)
    elif _JSON.match(head):
        _read_json(text, source)
    elif _YAML.search(head):
        _read_yaml(text, source)
    elif infiniband.is_output(head):
        infiniband.read(text, source)
    elif fanout.is_output(head):
        fanout.read(text, source)
    elif nvidia_smi.is_report(head) or nvidia_smi.is_failure(head):
        _read_one_node(text, source)
    elif header := columns.find_header(text, _is_inventory):
        _read_table(text, header, source)
    elif fanout.is_uuid_list(head):
        fanout.read_uuid_list(text, source)
    elif domains.UUID.match(head.lstrip()):
        _read_one_node(text, source)
    elif not text.strip():
        raise UnrecognisedError(f"{path} is empty.")
    else:
        first_line = text.lstrip()[:HEAD].partition("\n")[0]
        raise UnrecognisedError(
            f"{path} is in no known inventory format. It starts {first_line[:60]!r}.\n"
            "A table needs a header such as `node,rack`, and YAML needs `racks:`."
        )
    return source


def _as_before_pasting(text: str) -> str:
    """Without what a terminal, a wiki or a chat adds. Line numbers stay."""
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if text[:HEAD].lstrip().startswith(("```", "//")):
        text = _FENCE_OR_COMMENT.sub("", text)
    return text.replace("\xa0", " ")


def from_slurm_file(file: slurm_file.TopologyFile, kind: Kind) -> Source:
    source = Source(file.path, slurm_file=file)
    for block in file.main.blocks:
        nodes = [name for node in block.nodes for name in source.hosts(node, block.line)]
        source.put(nodes, kind, block.name, block.line)
    if not file.main.blocks:
        source.uplinks = file.uplinks
    return source


def _is_inventory(fields: Collection[str]) -> bool:
    says_where = any(field in fields for field in ("rack", "nvswitch", "instance"))
    return "uuid" in fields or ("node" in fields and (says_where or ("gpu" in fields and "switch" in fields)))


def _read_table(text: str, header: Header, source: Source) -> None:
    fields, rows = columns.find(header.cells), columns.rows(text, header, source)
    if "uuid" in fields:
        # In nvidia-smi's own CSV, `name` is the GPU's and `hostname` is seldom set.
        is_nvidia_smi = header.cells[fields["uuid"]].strip().lower().startswith("fabric.")
        listed = list(rows)
        if "node" in fields and not (is_nvidia_smi and _names_no_host(listed)):
            domains.read_rows(listed, source)
        else:
            _read_one_node(text, source)
    elif "rack" in fields and ("position" in fields or "role" in fields):
        netbox.read_rows(rows, source)
    elif "rack" in fields or "instance" in fields:
        plain.read_rows(rows, source)
    else:
        plain.read_cabling(rows, source)


def _names_no_host(rows: list[tuple[int, columns.Row]]) -> bool:
    return all(not row["node"] or " " in row["node"] for _, row in rows)


def _read_json(text: str, source: Source) -> None:
    try:
        documents = list(exports.json_documents(text))
    except json.JSONDecodeError as error:
        try:  # trailing commas, single quotes and bare words are all YAML
            return _read_yaml(text, source)
        except NvlError:
            raise NvlError(f"{source.path}, line {error.lineno} is not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise source.error(0, "the JSON is nested too deeply.") from None
    for document in documents:
        exports.read_document(document, source)
    return None


def _read_yaml(text: str, source: Source) -> None:
    from slurm_nvl.yaml_text import load_all  # only YAML pays for the import

    for document in load_all(text, source.path):
        exports.read_document(document, source)


def _read_one_node(text: str, source: Source) -> None:
    """nvidia-smi does not name its host: n01.xml, nvidia-smi-n01.txt and n01/nvidia-smi.xml all mean n01."""
    if source.path == _STDIN:
        raise source.error(
            0, "nvidia-smi's output names no host.\nSave it as NODE.xml, or use pdsh or clush."
        )
    folder, name = os.path.split(os.path.abspath(source.path))
    stem = _TOOL_NAME.sub("", _EXTENSIONS.sub("", name))
    nodes = source.hosts(os.path.basename(folder) if stem in ("", "stdout") else stem)
    domains.record(domains.parse(text, source), nodes, 0, source)
