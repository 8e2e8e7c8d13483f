"""How the drawn texts begin.

Left to itself a model writes mostly English, and errors are then pushed to where other languages lie.
There is no French here, so that tests/trained can measure a language that no calibration saw.
"""

from lastword.text.tokenizer import Tokenizer

TEXTS = 32

_OPENINGS = (
    "Ieri mattina, mentre aspettavo il treno, ho letto che",
    "A história da cidade começou há três séculos, quando",
    "Volgens de onderzoekers is het nog niet duidelijk of",
    "Oamenii de știință au descoperit că în această regiune",
    "El govern va anunciar ahir que les escoles del país",
    "Det finns många olika sätt att lära sig, och",
    "W zeszłym roku mieszkańcy naszego miasta postanowili, że",
    "Bu yazıda, sağlıklı bir yaşam için neler yapılması",  # noqa: RUF001
    "Pemerintah daerah mengatakan bahwa pembangunan jalan",
    "Trong những năm gần đây, nhiều người đã",
    "Вчера вечером мы долго говорили о том, что",  # noqa: RUF001
    "随着科学技术的发展",
    "昨日、友達と一緒に",
    "오늘은 우리가 자주 사용하는",
    "في السنوات الأخيرة، أصبح",
    "भारत में हर साल",
    "import os\nimport sys\n\n\nclass",
    "#include <stdio.h>\n\nstatic int",
    "export async function",
    '{"id": 17, "items": [{"',
    "Problem 3. Let $f(x) =",
)


def openings(tokenizer: Tokenizer, vocabulary: int) -> list[list[int]]:
    """The ids of each text's start. The rest start from one token each, spread over the vocabulary."""
    written = [tokenizer.encode(text, add_special_tokens=True) for text in _OPENINGS]
    known = [ids for each in written if (ids := [token for token in each if token < vocabulary])]
    leading = [token for token in tokenizer.encode("", add_special_tokens=True) if token < vocabulary]
    rest = TEXTS - len(known)
    return known + [[*leading, (2 * text + 1) * vocabulary // (2 * rest)] for text in range(rest)]
