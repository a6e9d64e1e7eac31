"""Remove a model's reasoning from its reply, so that only the final answer is parsed."""

import re

_NAME = (
    r"(?:\w+:|inner_|internal_|chain_of_)?"
    r"(?:think(?:ing)?|thoughts?|reason(?:ing)?|analysis|reflection|scratch_?pad|monologue|rationale|cot)"
    r"(?:[_ ]process)?"
)
# The opening and the closing pattern of each format. NAME is the same word in both.
_DELIMITERS = (
    (r"<\|?NAME\|?(?: [^<>\n]*=[^<>\n]*)?>", r"<\|?/\|?NAME\|?>"),
    (r"◁NAME▷", r"◁/NAME▷"),  # Kimi
    (r"\[(?-i:(?=[A-Z_]+\]))NAME\]", r"\[/NAME\]"),  # Mistral. "[Analysis]" is a heading, which is never closed.
    (r"<\|?(?:begin|start)_(?:of_)?NAME\|?>", r"<\|?end_(?:of_)?NAME\|?>"),  # OpenThoughts, Cohere
    (r"<\|?NAME_(?:begin|start)\|?>", r"<\|?NAME_end\|?>"),
    (r"<\|inner_prefix\|>", r"<\|inner_suffix\|>"),  # Apertus
    (r"<\|channel>", r"<channel\|>"),  # Gemma
    (r"<unused94>", r"<unused95>"),  # MedGemma
    (r"\AHere is my thought process:", r"Here is my response:"),  # Granite
    (r"\AHere are my reasoning steps:", r"\[BEGIN FINAL RESPONSE\]"),  # Apriel
    # The harmony format of gpt-oss, and what remains of it if a server skips special tokens.
    (r"<\|channel\|>(?:analysis|commentary)", r"<\|channel\|>final.{0,40}?<\|message\|>"),
    (r"\A(?-i:analysis(?=[A-Z]))", r"assistantfinal"),
)
_OPENING = re.compile("|".join(opening for opening, _ in _DELIMITERS).replace("NAME", _NAME), re.IGNORECASE)
_CLOSING = re.compile("|".join(closing for _, closing in _DELIMITERS).replace("NAME", _NAME), re.IGNORECASE)
_BLOCK = re.compile(
    "|".join(
        opening.replace("NAME", f"(?P<name{index}>{_NAME})")
        + rf".*?(?:{closing.replace('NAME', f'(?P=name{index})')}|\Z)"
        for index, (opening, closing) in enumerate(_DELIMITERS)
    ),
    re.IGNORECASE | re.DOTALL,
)
_HARMONY_TOKENS = ("<|start|>", "<|channel|>", "<|message|>", "<|end|>")
_CONTROL_TOKEN = re.compile(r"<\|\w+\|>|\[END FINAL RESPONSE\]")


def remove_reasoning(reply: str) -> str:
    """Drop each block, closed or not, and all text before a closing delimiter whose opening was in the prompt."""
    return _CONTROL_TOKEN.sub(" ", _CLOSING.split(_BLOCK.sub(" ", reply.lstrip()))[-1])


def is_reasoning_delimiter(token: str) -> bool:
    """Whether decoding must keep this special token for `remove_reasoning` to find the reasoning."""
    return token in _HARMONY_TOKENS or bool(_OPENING.fullmatch(token) or _CLOSING.fullmatch(token))


def find_trailing_delimiter(prompt: str) -> str:
    """Return the opening delimiter that `prompt` ends with, or an empty string."""
    prompt = prompt.rstrip()
    return next((match[0] for match in _OPENING.finditer(prompt) if match.end() == len(prompt)), "")
