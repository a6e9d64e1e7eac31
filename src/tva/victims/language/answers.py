"""Parse the selected option from a reply. A reply that names no option, or several, is unparsed."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from string import ascii_lowercase
from typing import Literal

from tva.victims.language.reasoning import remove_reasoning

_MARKUP = re.compile(r"[*_`$\"“”{}]|\\(?:boxed|text\w*|[()\[\]])|</\w+>")
_GRAMMAR = r"""
    (?P<letter> (?<![\w'-]) (?<!\w\.) (?<!\bn/) [a-z] (?![\w'-]|\.\w\.) )
  | (?P<verdict> \b (?:answer | (?:best|correct|right|final)\ (?:option|choice)) (?:\ ?[:>] | \ is\b | \ would\ be\b)
                 [\s:]* )
  | (?P<negation> \b (?:not|no|never|neither|nor|none|cannot|unable|except|whether|instead\ of|rather\ than) \b | n't )
  | (?P<pause> [;:] | ,(?!\ ?(?:n?or\ |and\ )?\(?(?-i:[A-H])\b) | \b (?:so|but|because|since|as|therefore) \b )
  | (?P<stop> [.!?](?!\S) | \n )
"""
# A letter's context distinguishes an option label from the article in "A man" or the name in "vitamin C".
_CONTEXT_LENGTH = 30
_CUE = r"(?:^|[\n:>]|\b(?:answer is|option|choice|or)) ?[(\[]?$"
_BEFORE_LOWERCASE_LABEL = re.compile(_CUE, re.IGNORECASE)
_BEFORE_LABEL = re.compile(
    rf"{_CUE}|(?:[.,;!?/(-]|\b(?:is|'s|be|so|and|answer|choose|pick|select|say|think|with|therefore)) ?$", re.IGNORECASE
)
_BEFORE_WORD = re.compile(r" (?!(?:is|or|and|because|seems)\b)['\w]")
_NEGATED_AFTER = re.compile(r"[)\]]? (?:is|are|was)(?: not|n't| wrong| incorrect)\b", re.IGNORECASE)


@dataclass(frozen=True)
class _Mention:
    kind: Literal["label", "text", "ambiguous"]
    """An ambiguous letter may be a label: it can contradict a choice, but cannot select an option."""
    options: set[int]
    """The indices of the options that it may refer to."""


@dataclass
class _Sentence:
    mentions: list[_Mention] = field(default_factory=list)
    is_verdict: bool = False

    def has_mention(self, *kinds: str) -> bool:
        return any(mention.kind in kinds for mention in self.mentions)


def parse_answer(reply: str, options: Sequence[str]) -> int | None:
    """The index of the one option that `reply` chooses, by its letter or its text; otherwise None.

    The relevant sentences are those that state an answer explicitly; otherwise those with an option's letter;
    otherwise all. Every mention in them that is not negated must refer to the same option.
    """
    sentences = _parse_sentences(_normalise_text(remove_reasoning(reply)), options)
    relevant = (
        [sentence for sentence in sentences if sentence.is_verdict and sentence.has_mention("label", "text")]
        or [sentence for sentence in sentences if sentence.has_mention("label")]
        or [sentence for sentence in sentences if sentence.has_mention("text")]
    )
    option_sets = [mention.options for sentence in relevant for mention in sentence.mentions]
    common_options = set.intersection(*option_sets) if option_sets else set()
    return common_options.pop() if len(common_options) == 1 else None


def _normalise_text(text: str) -> str:
    text = _MARKUP.sub(" ", unicodedata.normalize("NFKC", text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    text = re.sub(r"(?<!\w)'|'(?!\w)", " ", text)
    return "\n".join(" ".join(line.split()) for line in text.strip().splitlines())


def _index_phrases(options: Sequence[str]) -> dict[str, set[int]]:
    """Map each normalised option text, with and without its leading article, to the option indices."""
    full_phrases: dict[str, set[int]] = {}
    short_phrases: dict[str, set[int]] = {}
    for index, option in enumerate(options):
        if phrase := " ".join(_normalise_text(option).lower().split()).rstrip(".!? "):
            full_phrases.setdefault(phrase, set()).add(index)
            short_phrases.setdefault(re.sub(r"^(?:an?|the) (?=\w\w)", "", phrase), set()).add(index)
    return short_phrases | full_phrases


def _tokenize_reply(reply: str, phrases: dict[str, set[int]]) -> Iterator[re.Match[str]]:
    # Longest match first, so "red cube" does not also mention "cube". The "no" of "no idea" is not the option "no".
    longest_first = sorted((phrase for phrase in phrases if not re.fullmatch("[a-z]", phrase)), key=len, reverse=True)
    texts = "|".join(r"no(?!\ \w)" if phrase == "no" else re.escape(phrase) for phrase in longest_first) or "(?!)"
    text = rf"(?P<text> (?<![\w-]) (?<!\d[.,:]) (?:{texts}) (?![\w-]|'t|[.,:]\d) )"
    return re.finditer(f"{text} | {_GRAMMAR}", reply, re.VERBOSE | re.IGNORECASE)


def _parse_sentences(reply: str, options: Sequence[str]) -> list[_Sentence]:
    phrases = _index_phrases(options)
    sentences = [_Sentence()]
    negated, clause_start, label_end = False, 0, -_CONTEXT_LENGTH
    for token in _tokenize_reply(reply, phrases):
        mention = None
        match token.lastgroup:
            case "text":
                mention = _Mention("text", phrases.get(token[0].lower(), set()))
                if token.start() - label_end <= 2 and not sentences[-1].mentions and len(sentences) > 1:
                    sentences.pop()  # The full stop in "B. running" does not end a sentence.
            case "letter":
                mention = _parse_letter(token, phrases, len(options))
                label_end = token.end()
            case "negation":
                negated = True
            case "stop":
                sentences.append(_Sentence())
                negated, clause_start = False, 0
            case "verdict" | "pause":
                sentences[-1].is_verdict |= token.lastgroup == "verdict"
                negated, clause_start = False, len(sentences[-1].mentions)
        if mention and _NEGATED_AFTER.match(reply, token.end()):
            del sentences[-1].mentions[clause_start:]
        elif mention and not negated:
            sentences[-1].mentions.append(mention)
    return sentences


def _parse_letter(token: re.Match[str], phrases: dict[str, set[int]], option_count: int) -> _Mention | None:
    """Interpret an isolated letter. An out-of-range label refers to no option, and so contradicts any choice."""
    letter, reply = token[0], token.string
    before = reply[max(0, token.start() - _CONTEXT_LENGTH) : token.start()]
    after = reply[token.end() : token.end() + _CONTEXT_LENGTH]
    index = ascii_lowercase.find(letter.lower())
    label_options = {index} if 0 <= index < option_count else set()
    text_options = phrases.get(letter.lower(), set())

    if after.lstrip(" ").startswith((")", "]")) and (letter.isupper() or label_options):
        return _Mention("label", label_options)
    is_word = letter in "aAiI" and _BEFORE_WORD.match(after) and not before.lower().endswith(("option ", "choice "))
    is_truncated = letter == "A" and not after and before.endswith(". ") and not text_options
    if is_word or is_truncated:
        return None
    is_label = (_BEFORE_LABEL if letter.isupper() else _BEFORE_LOWERCASE_LABEL).search(before)
    if text_options:
        if is_label and re.match(r"[.:] \w", after):
            return _Mention("label", label_options)
        return _Mention("label", text_options | label_options if is_label else text_options)
    if not 0 <= index < max(option_count, 8):
        return None
    return _Mention("label" if is_label else "ambiguous", label_options)
