"""The words that common inline templates show. Dumps hold templates unexpanded."""

import calendar
import re
from collections.abc import Callable

from dstrain.base.languages import is_unspaced
from dstrain.corpus.mono.numbers import HOLE, LEVEL, LOWERED, RAISED, SEAM

type Arguments = dict[str, str]
type Renderer = Callable[[Arguments, str], str]

# Footnotes, maintenance tags and layout: a sentence is whole without them.
SILENT_TEMPLATE = re.compile(
    r"(?:sfn|efn|refn|harv(?:nb|p)|#tag:ref|notetag|note|ref|anchor|clear|defaultsort:|flagicon).{0,200}"
    r"|r|rp|-|cn|fact|citation needed|clarify|dubious|vague|when|who|which|where|why|by whom"
    r"|according to whom|failed verification|dead link|better source.*|.* needed|.*[ -]inline"
    r"|.* icon|in lang|unreliable source\??|pp-.*|use .* (?:dates|english)|short description"
    r"|main|see ?also|wayback|webarchive|subscription required|inflation/fn|zwsp|shy|wbr"
    r"|要(?!.*範囲).+|いつ|誰2?|どこ|どれ|誰によって|疑問点|独自研究|リンク切れ|出典無効|未検証"
    r"|信頼性要検証|[来來]源[请請]求|查[证證]请求|[谁誰]|何[时時]|失效[链連][接結]|[註注]"
)

_CONSTANTS = {
    **dict.fromkeys(["nbsp", "nbs", "sp", "space", "spaces", "thinsp"], " "),
    **dict.fromkeys(["snd", "spnd", "spaced ndash"], " – "),
    **dict.fromkeys(["·", "・", "dot"], "·"),
    "ndash": "–",
    "mdash": "—",
    "'": "'",
    "'s": "'s",
    "=": "=",
    "' \"": "'\"",
    "\" '": "\"'",
}
_LANGUAGE_CODE = "ar|de|el|en|es|fr|it|ja|ko|la|nl|pt|ru|zh"
_CONVERT_RANGE = {"-": "–", "–": "–", "to": " to ", "and": " and ", "or": " or ", "x": " × "}
_CONVERT_RANGE |= {"by": " by ", "to(-)": " to ", "and(-)": " and "}
_UNITS = {"km2": "km²", "m2": "m²", "m3": "m³", "sqmi": "sq mi", "sqft": "sq ft"}
_UNITS |= {"C": "°C", "F": "°F", "acre": "acres"}


def template_name(written: str) -> str:
    return written.strip().lower().replace("_", " ").removeprefix("template:")


def is_inline_template(written_name: str) -> bool:
    return _renderer(template_name(written_name)) is not None


def template_text(written_name: str, arguments: Arguments, language: str) -> str:
    trimmed = {key: value.strip().strip(SEAM).strip() for key, value in arguments.items()}
    return SEAM + _shown(template_name(written_name), trimmed, language) + SEAM


def _shown(name: str, arguments: Arguments, language: str) -> str:
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    if name.startswith("formatnum:"):
        return _as_displayed(name.partition(":")[2].strip(), language) or HOLE
    if name in ("hms", "uss", "hmas", "hmnzs", "rms", "ss", "isbn", "issn"):
        return f"{name.upper()} {arguments.get('1', HOLE)}"
    renderer = _renderer(name)
    return (renderer and renderer(arguments, language)) or HOLE


def _as_displayed(number: str, language: str) -> str:
    """Templates take 1.234, which many editions show as 1,234 and would read as thousands."""
    return HOLE if "." in number and language not in ("en", "ja", "ko", "zh") else number


def _renderer(name: str) -> Renderer | None:
    match = _RENDERED_NAME.fullmatch(name)
    return _RENDERERS[match.lastindex - 1][1] if match and match.lastindex else None


def _first_of(*keys: str, pattern: str = "{}") -> Renderer:
    def render(arguments: Arguments, language: str) -> str:
        shown = next(filter(None, map(arguments.get, keys)), "")
        return shown and pattern.format(shown)

    return render


def _positional(arguments: Arguments) -> list[str]:
    return [value for key, value in arguments.items() if key.isdigit() and value]


def _with_glosses(arguments: Arguments, language: str) -> str:
    term, *glosses = _positional(arguments) or [""]
    if not glosses:
        return term
    if is_unspaced(language):
        return f"{term}（{('、' if language == 'ja' else '，').join(glosses)}）"
    return f"{term} ({', '.join(glosses)})"


def _link_to_other_wiki(arguments: Arguments, language: str) -> str:
    title = arguments.get("1", "")
    # The older form puts the language first.
    if re.fullmatch(_LANGUAGE_CODE, title):
        title = arguments.get("2", "")
    return arguments.get("label") or arguments.get("lt") or _without_qualifier(title)


def _translated_link(arguments: Arguments, language: str) -> str:
    return arguments.get("3") or arguments.get("d") or _without_qualifier(arguments.get("1", ""))


def _without_qualifier(title: str) -> str:
    return re.sub(r" \([^()]*\)$", "", title)


def _measurement(arguments: Arguments, language: str) -> str:
    """The quantity as written, without its conversion."""
    text, *rest = _positional(arguments) or [""]
    while len(rest) > 2 and rest[0] in _CONVERT_RANGE:
        text += _CONVERT_RANGE[rest[0]] + rest[1]
        rest = rest[2:]
    # As in 5 ft 6.5 in. A number with nothing after it is the conversion's precision.
    while len(rest) > 2 and rest[1][0].isdigit() and rest[2][0].isalpha():
        text += f" {rest[0]} {rest[1]}"
        rest = rest[2:]
    if not rest or not re.match(r"(?!e\d)°?[^\W\d]", rest[0]):
        return ""
    return f"{_as_displayed(text, language)} {_UNITS.get(rest[0], rest[0])}"


def _fraction(arguments: Arguments, language: str) -> str:
    terms = _positional(arguments)
    # A sum would need brackets.
    if not 0 < len(terms) < 4 or not all(re.fullmatch(r"[-−]?[\w.,]+", term) for term in terms):
        return ""
    *whole, numerator, denominator = ["1", *terms] if len(terms) == 1 else terms
    return " ".join([*whole, f"{numerator}/{denominator}"])


def _as_of(arguments: Arguments, language: str) -> str:
    if "alt" in arguments or language != "en" or not arguments.get("1"):
        return arguments.get("alt", "")
    months = {str(number): calendar.month_name[number] for number in range(1, 13)}
    date = [arguments.get("3"), months.get(arguments.get("2", "").lstrip("0")), arguments["1"]]
    lead = "Since" if arguments.get("since") else "As of"
    return " ".join([lead.lower() if arguments.get("lc") else lead, *filter(None, date)])


def _phonetic(arguments: Arguments, language: str) -> str:
    sounds = arguments.get("2") or arguments.get("1", "")
    # Japanese Wikipedia's template adds the brackets that authors type elsewhere.
    return f"[{sounds}]" if language == "ja" and sounds[:1] not in "[/" else sounds


def _run_together(arguments: Arguments, language: str) -> str:
    return SEAM.join(_positional(arguments))


def _circa(arguments: Arguments, language: str) -> str:
    return " – ".join(f"c. {year}" for year in _positional(arguments))


# A pattern of names each, without capturing groups; the first that matches is used.
_RENDERERS: list[tuple[str, Renderer]] = [
    ("lang|langx|rtl-lang|script|colou?r|fontsize|interlang|llang", _first_of("2", "text")),
    ("transl|transliteration|font ?colou?r", _first_of("3", "2")),
    (f"lang-.+|{_LANGUAGE_CODE}|zh-.+", _first_of("1", "text", "s", "c", "t")),
    ("読み仮名.*|読み|nihongo|nihongo2|nihongo3", _with_glosses),
    ("仮リンク|ill|ill2|illm|interlanguage link(?: multi)?", _link_to_other_wiki),
    ("le|link-[a-z]+|ilh|[a-z]{2}-link|internal link helper/.+", _translated_link),
    ("tsl|translink", _first_of("4", "3", "2")),
    (
        "ruby(?:-.+)?|ルビ|nowrap|nobr|small|smaller|big|larger?|em|strong|[biu]|var|mvar|math"
        "|code|kbd|unicode|abbr|tooltip|sic|sc|smallcaps|nobold|noitalic|linktext|inline-block"
        "|visible anchor|key press|lj|nq|ilq|midsize|傍点|太字"
        "|jis(?:2004|90)フォント|補助漢字フォント|拡張漢字"
        "|cp932フォント|.+範囲2?|citation needed span|[专專]名|[书書]名",
        _first_of("1", "text"),
    ),
    ("sup|上付き?|上[标標]", _first_of("1", pattern=RAISED + "{}" + LEVEL)),
    ("sub|下付き?|下[标標]", _first_of("1", pattern=LOWERED + "{}" + LEVEL)),
    ("ipa|ipa2", _phonetic),
    ("angbr|angbr ipa|vr", _first_of("1", pattern="⟨{}⟩")),
    ("circa|c\\.", _circa),
    ("us\\$|usd", _first_of("1", pattern="US${}")),
    ("convert|cvt", _measurement),
    ("s?frac|分数", _fraction),
    ("as of", _as_of),
    ("chem", _run_together),
]
_RENDERED_NAME = re.compile("|".join(f"({names})" for names, _ in _RENDERERS))
