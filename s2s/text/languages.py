"""Chooses the language whose rules prepare a text for speech."""

import re
from functools import lru_cache
from typing import Any

from babel import localedata

from s2s.handler import Handler
from s2s.messages import Settings

UNKNOWN = "und"
_SCRIPTS = {
    "ja": "[\u3040-\u30ff]",
    "ko": "[\uac00-\ud7af]",
    "zh": "[\u4e00-\u9fff]",
    UNKNOWN: "[\u0370-\u1cff]",  # Cyrillic, Arabic and others that many languages share
}
_COMMON_WORDS = {
    "en": "the and is are of to it that for you was with on at in a i no me an am as do",
    "de": "der die das und ist sind nicht ein eine es sie ich mit für von im um bis den auf uhr kostet",
    "es": "el los las y es son una que de en por para con del la un al está cuesta",
    "fr": "le les et est sont une que de en pour avec du des la un il à au vous je coûte",
    "it": "il gli e è sono una che di per con del della la un non alle costa",
    "pt": "o os e é são uma que de em para com da um não às custa",
}
_WORDS_BY_LANGUAGE = {language: set(words.split()) for language, words in _COMMON_WORDS.items()}


def spoken_language(tts: Handler[Any, Any], settings: Settings) -> str | None:
    """The language in which the TTS will speak. None leaves it to the text."""
    languages, voice = tts.languages, settings.voice or next(iter(tts.voices), "")
    wanted = settings.language or tts.voice_languages.get(voice)
    if len(languages) == 1 or (languages and wanted and wanted not in languages):
        return languages[0]
    return wanted


def language_of(text: str, named: str | None) -> str:
    """The named language, or else the one that the script or commonest words suggest, or else English."""
    if named:
        return _known_code(named)
    if not text.isascii():
        latin_words = len(re.findall("[a-zA-Z]+", text))
        for language, letters in _SCRIPTS.items():
            if len(re.findall(letters, text)) > latin_words:
                return language
    words = re.findall(r"(?<![\w.'’])[^\W\d]{2,}|à|è|é", text.lower())
    return max(_WORDS_BY_LANGUAGE, key=lambda code: sum(word in _WORDS_BY_LANGUAGE[code] for word in words))


@lru_cache(maxsize=256)
def _known_code(tag: str) -> str:
    code = re.split("[-_]", tag.lower())[0]
    return code if re.fullmatch("[a-z]{2,3}", code) and localedata.exists(code) else UNKNOWN
