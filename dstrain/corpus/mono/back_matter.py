"""Reference and link sections: known by their heading in the larger editions, by shape in all."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import methodcaller

_HEADING = "|".join(
    [
        "references?|notes|footnotes|citations|sources|bibliography|further reading",
        "external links?|see also|works cited",
        "脚注|注釈|出典|参考文献|参考資料|関連文献|関連書籍|関連項目|外部リンク",
        "[参參]考(?:文[献獻]|[资資]料|[书書]目|[来來]源)?|外部[链鏈连連][接结結]|[参參][见見阅閱看]",
        "延伸[阅閱][读讀]|[注註][释釋脚腳]|[脚腳][注註]|相[关關](?:[条條]目|[链鏈连連][接结結])",
        "각주|참고 ?(?:문헌|자료)|외부 링크|같이 보기",
        "einzelnachweise|weblinks|literatur|siehe auch|anmerkungen|belege|quellen|fußnoten",
        "références|liens? externes?|bibliogra(?:ph|f)[ií][ea]?|voir aussi|articles connexes",
        "annexes|refer[eêè]ncias|referències|notas|enlaces externos|véase también|enllaços externs",
        "ligações externas|ver também|note|collegamenti esterni|voci correlate|altri progetti",
        "referințe|legături externe|vezi și|referenties|externe links?|zie ook|bronnen|noten",
        "literatuur|referenser|källor|externa länkar|se (?:även|også)|noter|referanser|referencer",
        "kilder|eksterne (?:lenker|links|henvisninger)|litteratur|lähteet|viitteet|katso myös",
        "aiheesta muualla|kirjallisuutta|viited|välislingid|jegyzetek|források|további információk",
        "przypisy|linki zewnętrzne|zobacz też|(?:externí |externé )?odkazy|referenci?e",
        "literat[uú]ra",
        "související články|izvori|vanjske poveznice|sklici|zunanje povezave|šaltiniai|nuorodos",
        "примечания|ссылки|л[иі]тература|см\\. также|источники|примітки|посилання|джерела",
        "див\\. також|източници|външни препратки|референце|спољашње везе",
        "παραπομπές|βιβλιογραφία|εξωτερικοί σύνδεσμοι|δείτε επίσης",
        "kaynakça|dış bağlantılar|ayrıca bakınız|referensi|rujukan|pranala luar|lihat pula",
        "tham khảo|chú thích|liên kết ngoài|xem thêm|อ้างอิง|แหล่งข้อมูลอื่น|ดูเพิ่ม",
        "(?:ال)?(?:مراجع|مصادر)|(?:وصلات|روابط) خارجية|انظر أيضً?اً?|منابع|پیوند به بیرون|پانویس",
        "הערות שוליים|קישורים חיצוניים|לקריאה נוספת|ראו גם|स(?:न्|ं)दर्भ|बाहरी कड़ियाँ",
    ]
)
_HEADINGS = re.compile(
    rf"(?:{_HEADING})(?:(?:,? \w{{1,3}} |[,/&・、及与與和 ]{{1,3}})(?:{_HEADING})){{0,3}}",
    re.IGNORECASE,
)
_LINK_OR_NUMBER = re.compile(r"https?://|\[//|ISBN|ISSN|doi[:|](?<!\w.{4})|DOI[:|](?<!\w.{4})")
_BARE_LINK = re.compile(r"[: ]*+\[(?:https?:)?//[^\[\]]*+\]\W*")
_LINK_ITEM = re.compile(r"[*#: ']*+\[(?:https?:)?//|.*ISBN")
# A template alone, or a link and its gloss. Within an article, such a list is content.
_SEE_ALSO = re.compile(r"\{\{[^{}]*+\}\}\W*$|\[\[[^\[\]\d]*+\]\](?:\W*$| [-–—] )")
_PARAGRAPH = re.compile(r"\w|''|\[\[[^:\]]*+\]\]")
_is_item = methodcaller("startswith", ("*", "#"))
_YEAR = r"\b(?:1[5-9]|20)\d\d"
_CITATION = re.compile(
    # An author and a title, then a year; or an author and a year, then a title.
    rf"\W{{0,3}}[^\W\d][^:]{{2,60}}(?:: |[.,] ''|\. ).{{0,300}}(?:[,.(] ?|[,.] \w+ ){_YEAR}\b"
    r"(?:\)?[.,;:]? ?(?:\w{1,3}\.|[\d–-]+|—)){0,6}\W*$"
    rf"|\W{{0,3}}[^\W\d][^()]{{2,80}} \({_YEAR}[a-z]?\)[.:] "
)


def is_back_matter(heading: str) -> bool:
    return len(heading) < 80 and bool(_HEADINGS.fullmatch(heading.strip()))


def is_citation(item: str) -> bool:
    return bool(_LINK_OR_NUMBER.search(item) or _CITATION.match(item))


def without_reference_lists(lines: Iterable[str], sentence_end: re.Pattern[str]) -> Iterator[str]:
    """Wikitext less its bare links, and its lists that are at least half citations or links."""
    groups = [list(group) for _, group in groupby(lines, _is_item)]
    backwards = reversed(range(len(groups)))
    last_prose = next((at for at in backwards if any(map(_PARAGRAPH.match, groups[at]))), 0)
    for at, group in enumerate(groups):
        if not _is_item(group[0]):
            yield from (
                "" if "//" in line and _BARE_LINK.fullmatch(line) else line for line in group
            )
            continue
        yield ""
        if not sentence_end.search("".join(group)):
            continue
        items = [line.lstrip("*#: ") for line in group]
        cited = sum(
            is_citation(item) or bool(at > last_prose and _SEE_ALSO.match(item)) for item in items
        )
        if 2 * cited < len(items):
            yield from (line for line in group if not _LINK_ITEM.match(line))
