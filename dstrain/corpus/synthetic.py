"""A small grammar of Chinese, Japanese and English, for the demo and the tests.

The three differ in word order, particles, measure words, agreement and tense, so a model has to
learn more than a dictionary.
"""

import random
from pathlib import Path

LANGUAGES = ("zh", "ja", "en")


def _words(table: str) -> list[list[str]]:
    return [entry.strip().split("/") for entry in table.split(",")]


_PEOPLE = _words(
    "老师/先生/teacher, 学生/学生/student, 医生/医者/doctor, 工程师/技術者/engineer,"
    "记者/記者/reporter, 研究员/研究者/researcher, 厨师/料理人/cook, 司机/運転手/driver,"
    "画家/画家/painter, 护士/看護師/nurse, 律师/弁護士/lawyer, 农民/農家/farmer"
)
# With the Chinese measure word and the Japanese counter.
_THINGS = _words(
    "书/本/book/本/冊, 杂志/雑誌/magazine/本/冊, 地图/地図/map/张/枚, 照片/写真/photo/张/枚,"
    "车票/切符/ticket/张/枚, 电脑/パソコン/computer/台/台, 相机/カメラ/camera/台/台,"
    "自行车/自転車/bicycle/辆/台, 铅笔/鉛筆/pencil/支/本, 椅子/椅子/chair/把/脚,"
    "杯子/コップ/cup/个/個, 钟/時計/clock/个/個"
)
_QUALITIES = _words(
    "新/新しい/new, 旧/古い/old, 红色/赤い/red, 蓝色/青い/blue, 白色/白い/white,"
    "便宜/安い/cheap, 漂亮/きれいな/beautiful, 奇怪/不思議な/strange"
)
_NUMBERS = _words("两/２/two, 三/３/three, 四/４/four, 五/５/five, 六/６/six, 八/８/eight")
_PLACES = _words(
    "学校/学校/school, 车站/駅/station, 图书馆/図書館/library, 医院/病院/hospital,"
    "公园/公園/park, 机场/空港/airport, 市场/市場/market, 工厂/工場/factory"
)
# The Japanese polite stem, then the English plain and past forms.
_VERBS = _words(
    "买/買い/buy/bought, 卖/売り/sell/sold, 借/借り/borrow/borrowed, 看/見/see/saw,"
    "选/選び/choose/chose, 检查/調べ/check/checked, 用/使い/use/used, 搬/運び/carry/carried"
)
_PAST_TIMES = _words("昨天/昨日/yesterday, 上周/先週/last week, 去年/去年/last year")
_FUTURE_TIMES = _words("明天/明日/tomorrow, 下周/来週/next week, 明年/来年/next year")
_NOTHING = ["", "", ""]
# Future then past; within each, plain then denied.
_CHINESE_ASPECT = ((("会", ""), ("不会", "")), (("", "了"), ("没有", "")))
_JAPANESE_ENDING = (("ます", "ません"), ("ました", "ませんでした"))


def _object(rng: random.Random) -> tuple[str, str, str]:
    zh, ja, en, measure, counter = rng.choice(_THINGS)
    if rng.random() < 0.6:
        quality = rng.choice(_QUALITIES)
        zh, ja, en = f"{quality[0]}的{zh}", quality[1] + ja, f"{quality[2]} {en}"
    kind = rng.random()
    if kind < 0.5:
        number = rng.choice(_NUMBERS)
        return number[0] + measure + zh, f"{ja}を{number[1]}{counter}", f"{number[2]} {en}s"
    if kind < 0.75:
        return f"这{measure}{zh}", f"この{ja}を", f"this {en}"
    owner = rng.choice(_PEOPLE)
    return f"{owner[0]}的{zh}", f"{owner[1]}の{ja}を", f"the {owner[2]}'s {en}"


def sentence(rng: random.Random) -> tuple[str, str, str]:
    """One sentence in each of `LANGUAGES`."""
    is_past = rng.random() < 0.5
    mood = rng.choice(["statement", "statement", "denial", "question"])
    who, verb, what = rng.choice(_PEOPLE), rng.choice(_VERBS), _object(rng)
    when = rng.choice([*(_PAST_TIMES if is_past else _FUTURE_TIMES), _NOTHING])
    place = rng.choice([*_PLACES, _NOTHING, _NOTHING, _NOTHING])
    where = [f"在{place[0]}", f"{place[1]}で", f"at the {place[2]}"] if place[0] else place
    is_denial, is_question = mood == "denial", mood == "question"

    before, after = _CHINESE_ASPECT[is_past][is_denial]
    zh = f"{who[0]}{when[0]}{before}{where[0]}{verb[0]}{after}{what[0]}"
    zh += "吗？" if is_question else "。"

    ending = _JAPANESE_ENDING[is_past][is_denial] + "か" * is_question
    ja = f"{when[1]}{'、' if when[1] else ''}{who[1]}は{where[1]}{what[1]}{verb[1]}{ending}。"

    helper = "did" if is_past else "will"
    if is_question:
        opening = f"{helper.capitalize()} the {who[2]} {verb[2]}"
    elif is_past and not is_denial:
        opening = f"The {who[2]} {verb[3]}"
    else:
        opening = f"The {who[2]} {helper}{' not' * is_denial} {verb[2]}"
    en = " ".join(filter(None, [opening, what[2], where[2], when[2]])) + (
        "?" if is_question else "."
    )
    return zh, ja, en


def write_corpus(folder: Path, sizes: dict[str, int], seed: int = 1) -> None:
    """Write `SPLIT.zh`, `.ja` and `.en` for each split. No sentence occurs twice."""
    rng = random.Random(seed)
    distinct: dict[tuple[str, str, str], None] = {}
    while len(distinct) < sum(sizes.values()):
        distinct[sentence(rng)] = None
    remaining = list(distinct)
    folder.mkdir(parents=True, exist_ok=True)
    for split, size in sizes.items():
        chosen, remaining = remaining[:size], remaining[size:]
        for side, language in enumerate(LANGUAGES):
            (folder / f"{split}.{language}").write_text(
                "".join(f"{row[side]}\n" for row in chosen), "utf-8"
            )
