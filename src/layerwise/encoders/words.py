"""Splitting text into words, and joining them again."""

import unicodedata
from collections.abc import Iterable

import regex

# These scripts put no space between words, so each of their characters counts as one.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_RUN = rf"[\w--[{_UNSPACED}]]+"
_WORD = regex.compile(rf"(?V1){_RUN}(?:(?:['\u2019]|(?<=\d)[.,](?=\d)){_RUN})*|\X")
_CHARACTER = regex.compile(r"\X")
_GLUE = "\u2060"  # Marks a piece that has no space before it.


def words_in(chunk: str) -> list[str]:
    """The words and punctuation marks in a stretch of text that has no space in it."""
    if chunk.isascii() and chunk.isalnum():
        return [chunk]
    return _WORD.findall(unicodedata.normalize("NFKC", chunk).replace("\u2019", "'"))


def characters_in(chunk: str) -> list[str]:
    """Each with its accents."""
    return _CHARACTER.findall(unicodedata.normalize("NFC", chunk))


def spaced_out(text: str) -> str:
    """With a space around each character of the scripts that have none."""
    return regex.sub(rf"[{_UNSPACED}]\p{{M}}*", r" \g<0> ", text)


def pieces(text: str, by_character: bool) -> list[str]:
    """Words or characters in their own spelling, from which `rejoined` gives the text back."""
    chunks = unicodedata.normalize("NFC", text).split()
    if by_character:
        return _CHARACTER.findall(" ".join(chunks))
    return [_GLUE * (i > 0) + word for c in chunks for i, word in enumerate(_WORD.findall(c))]


def rejoined(pieces: Iterable[str], by_character: bool) -> str:
    if by_character:
        return "".join(pieces).strip()
    return " ".join(pieces).replace(f" {_GLUE}", "").removeprefix(_GLUE)
