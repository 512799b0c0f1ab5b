"""Gathers the chats of an import from files, folders and ZIP archives, with a note of what it skips.

A file that the user chose must be readable. One file among many, or one chat among many, is skipped if it is not.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from lzma import LZMAError
from pathlib import Path, PureWindowsPath
from typing import IO, Generic, TypeVar
from zipfile import BadZipFile, ZipFile, ZipInfo

import msgspec

from storysofar.errors import BadInput, Conflict
from storysofar.files.chat_file import ChatFile, LeftOut
from storysofar.files.formats.cherry_studio import DATABASE_NAME
from storysofar.files.formats.claude import ARCHIVE_NAMES
from storysofar.files.reading import JSON_SUFFIXES, read_chats
from storysofar.files.refusals import BadFile, Remedy, UnknownFile
from storysofar.memory.message import text_of

MOST_LISTED = 200
_UTF8_NAME = 0x800
# SillyTavern's backups hold chats and messages that the user has deleted since.
_SKIPPED_FOLDERS = frozenset({"backups", "__MACOSX", "node_modules"})

Item = TypeVar("Item")


@dataclass
class Skipped(Generic[Item]):
    """Counts all, and lists the first."""

    count: int = 0
    listed: list[Item] = field(default_factory=list)

    def add(self, item: Item) -> None:
        self.count += 1
        if self.count <= MOST_LISTED:
            self.listed.append(item)


class PackedChats:
    """Holds chats compressed, and unpacks one at a time. As objects they would take several times their file's size."""

    def __init__(self) -> None:
        self._packed: dict[str | int, bytes] = {}  # our own exports by their id, and the others by number

    def add(self, chat: ChatFile) -> None:
        key = chat.dialog.id if chat.dialog else len(self)
        if key in self._packed:
            chat = _newer_export(str(key), _unpack(self._packed[key]), chat)
        self._packed[key] = zlib.compress(msgspec.json.encode(chat), level=1)

    def __len__(self) -> int:
        return len(self._packed)

    def __iter__(self) -> Iterator[ChatFile]:
        return map(_unpack, self._packed.values())


@dataclass
class Gathering:
    merged: bool | None = None  # for SillyTavern exports; see `sillytavern.read`
    room: float = float("inf")  # the bytes that archives may still unpack to
    longest: float = float("inf")  # the characters of one chat
    chats: PackedChats = field(default_factory=PackedChats)
    hidden: int = 0  # messages
    left_out: Counter[LeftOut] = field(default_factory=Counter)
    empty: Skipped[str] = field(default_factory=Skipped)  # titles
    unknown: Skipped[str] = field(default_factory=Skipped)  # names of files
    broken: Skipped[BadFile] = field(default_factory=Skipped)

    def add_path(self, path: Path) -> None:
        try:
            if not path.is_dir():
                with path.open("rb") as file:
                    return self.add_file(file, str(path))
            members = [each for each in sorted(path.rglob("*")) if is_wanted(str(each.relative_to(path)))]
            return self.add_folder(str(path), _opened(each for each in members if each.is_file()))
        except OSError as error:
            raise BadInput(f"{error.filename} cannot be read: {error.strerror}.", "bad_file") from None

    def add_file(self, file: IO[bytes], name: str) -> None:
        if not name.lower().endswith(".zip"):
            return self._add_chats(file, name)
        try:
            with ZipFile(file) as archive:
                return self.add_folder(name, self._members(archive, name))
        except (BadZipFile, zlib.error, LZMAError, EOFError, OSError, RuntimeError, ValueError):
            raise BadFile(name, None, "this ZIP is damaged or has a password", Remedy.UNPACK) from None

    def add_folder(self, name: str, members: Iterable[tuple[IO[bytes], str]]) -> None:
        """`members` are the content and the name of each file that `is_wanted`."""
        known = False
        for file, member in members:
            try:
                self.add_file(file, member)
            except UnknownFile:
                self.unknown.add(member)
                continue
            except BadFile as refusal:
                self._skip(refusal)
            known = True
        if not known:
            raise UnknownFile(name)

    def _members(self, archive: ZipFile, name: str) -> Iterator[tuple[IO[bytes], str]]:
        members = sorted(((_name_of(each), each) for each in archive.infolist()), key=lambda pair: pair[0])
        members = [(path, each) for path, each in members if is_wanted(path) and not path.lower().endswith(".zip")]
        self.room -= sum(member.file_size for _, member in members)
        if self.room < 0:
            raise BadFile(name, None, "this ZIP holds too much for one upload", Remedy.COMMAND)
        for path, member in members:
            with archive.open(member) as file:
                yield file, f"{name}/{path}"

    def _add_chats(self, file: IO[bytes], name: str) -> None:
        chat = None
        for chat in read_chats(file, name, self.merged, self._skip, self.longest):
            self.left_out.update(chat.source.left_out if chat.source else {})
            if chat.is_empty:
                self.empty.add(chat.title)
            else:
                self.chats.add(chat)
                self.hidden += len(chat.hidden)
        if chat is None and not any(refusal.name == name for refusal in self.broken.listed):
            self.empty.add(name)

    def _skip(self, refusal: BadFile) -> None:
        # A copy, because the one that was raised keeps alive all that was read.
        self.broken.add(BadFile(refusal.name, refusal.line, refusal.cause, refusal.remedy))


def is_wanted(member: str) -> bool:
    """Whether a file may hold chats, by its path within a folder or an archive."""
    path = PureWindowsPath(member)
    if any(part.startswith(".") or part in _SKIPPED_FOLDERS for part in path.parts):
        return False
    return path.suffix.lower() in JSON_SUFFIXES or path.name == DATABASE_NAME or path.match(ARCHIVE_NAMES)


def _unpack(packed: bytes) -> ChatFile:
    return msgspec.json.decode(zlib.decompress(packed), type=ChatFile)


def _newer_export(id: str, first: ChatFile, second: ChatFile) -> ChatFile:
    """Only one of two exports can give a chat its pins and corrections. A message's time is its id in both."""
    old, new = (
        {(time, text_of(message)) for time, message in zip(chat.times, chat.messages, strict=False) if time}
        for chat in (first, second)
    )
    if old and new and old.isdisjoint(new):
        message = f"Two files hold different chats with the id {id!r}. Import one of them by itself, with --dialog."
        raise Conflict(message, "dialog_id_taken")
    return max(second, first, key=lambda chat: max(chat.times, default=0))


def _opened(paths: Iterable[Path]) -> Iterator[tuple[IO[bytes], str]]:
    for path in paths:
        with path.open("rb") as file:
            yield file, str(path)


def _name_of(member: ZipInfo) -> str:
    """Where a ZIP does not state its names' encoding, macOS has written UTF-8 and Chinese Windows GBK."""
    for encoding in () if member.flag_bits & _UTF8_NAME else ("utf-8", "gbk"):
        with suppress(UnicodeError):
            return member.orig_filename.encode("cp437").decode(encoding)
    return member.filename
