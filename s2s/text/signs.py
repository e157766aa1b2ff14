"""Writes out the signs in formulas and in web and mail addresses."""

import re
from collections.abc import Mapping

_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_SUBSCRIPTS = str.maketrans({chr(0x2080 + digit): f" {digit} " for digit in range(10)})
_PATH = r"[^\s<>\"|*`()\[\]\u3000-\uffef]*"
_WEB_ADDRESS = re.compile(
    rf"(?:\bhttps?://(?:www\.)?|\bwww\.|(?<![\w.@/-])(?=[a-z\d-]{{1,63}}\.(?:com|org|net|io|gov|edu)/))"
    rf"(?P<address>\w{_PATH})(?<![.,;:!?'])",
    re.ASCII,
)
_MAIL_SIGN = re.compile(r"(?<=\w)@(?=[\w-]{1,63}\.\w)")
_LATEX = {"times": "×", "cdot": "×", "div": "÷", "pm": "±", "pi": "π", "approx": "≈", "neq": "≠", "sqrt": "√"}
_LATEX |= {"le": "≤", "leq": "≤", "ge": "≥", "geq": "≥", "infty": "∞", "left": "", "right": ""}
_OPERAND = r"[\w)²³%°]"
_TYPED = {"<=": "≤", ">=": "≥", "!=": "≠", "==": "=", "->": "→", "=>": "→", "~": "≈", "*": "×", "−": "-"}
_SIGN = re.compile(
    r"[=≠≈≤≥±×÷√∞§№→]|(?<![^\W\d])π(?![^\W\d])"
    r"|(?<!\w)~(?= ?\d)|(?<=\d)\+|(?<=\w)&(?=\w)|(?<=\b[a-z])\+(?=\w)|\+(?=\d)|(?<= )@(?= )"
    rf"|(?<={_OPERAND} )(?:[<>!=]=|[-=]>|[<>+&*−])(?= )|(?<![^\s\d])[<>]=?(?=\d)"
)


def write_out_addresses(text: str, signs: Mapping[str, str]) -> str:
    """A web address is its host and path. Nobody reads out "https", or what follows a question mark."""

    def say(match: re.Match[str]) -> str:
        host, *path = re.split("[?#]", match["address"])[0].rstrip("/").split("/")
        return f" {signs.get('/', '/')} ".join([host, *(re.sub("[-_+]", " ", part) for part in path)])

    return _MAIL_SIGN.sub(f" {signs.get('@', '@')} ", _WEB_ADDRESS.sub(say, text))


def without_latex(text: str) -> str:
    """The formula as it would be typed in plain text."""
    text = re.sub(r"\$\$|\\[][()]", "", text)
    text = re.sub(r"\$(?=\S)([^$\n]{1,120})(?<=\S)\$(?!\d)", _without_dollars, text)
    text = re.sub(r"\^\{?\\circ}?", "°", text)
    text = re.sub(r"\\[dt]?frac\{([^{}]{1,40})}\{([^{}]{1,40})}", _fraction, text)
    text = re.sub(r"\\(?:text|mathrm|mathbf|boxed)(?=\{)|\\(?=[%$])", "", text)
    text = re.sub(rf"\\({'|'.join(_LATEX)})(?![a-z])", lambda match: f"{_LATEX[match[1]]}", text)
    return re.sub(r"[{}]", "", re.sub(r"(?<=[^\W\d])\{|}(?=\w)", " ", text))


def _without_dollars(match: re.Match[str]) -> str:
    is_formula = re.search(r"[\\^=]|^[a-zA-Z]$", match[1])
    return match[1] if is_formula else match[0]


def _fraction(match: re.Match[str]) -> str:
    return f"{match[1]}{'/' if (match[1] + match[2]).isdigit() else ' ÷ '}{match[2]}"


def write_out_signs(text: str, signs: Mapping[str, str]) -> str:
    def power(exponent: str) -> str:
        named = {"2": signs["²"], "3": signs["³"]}.get(exponent)
        return f" {named} " if named else f" {signs['^']} {exponent.replace('-', signs['-'] + ' ')} "

    def sign(match: re.Match[str]) -> str:
        written = _TYPED.get(match[0], match[0])
        return f" {signs.get(written, written)} "

    if not signs:
        return text
    text = re.sub(r"\b([b-df-hj-np-tv-z])(?=[a-z][²³^])(?!m)", r"\1 ", text)  # "mc²" is two letters
    text = re.sub("[⁰¹²³⁴-⁹⁻]+", lambda match: power(match[0].translate(_SUPERSCRIPTS)), text)
    text = re.sub(rf"(?<={_OPERAND})\^(-?\d+(?:\.\d+)?|[a-z]\b|(?=\())", lambda match: power(match[1]), text)
    if "=" in text:
        text = re.sub(r"(?<=\b[a-z]) - (?=\w)|(?<=\d[a-z]) - |(?<=\d) - (?=\d*[a-z]\b)", " − ", text)
    return _SIGN.sub(sign, re.sub(r"([= ])\1+", r"\1", text)).translate(_SUBSCRIPTS)
