"""The sentences of the demo corpus. If you change them, raise SynthesizeCorpusJob.__sis_version__."""

import random
import zlib
from collections.abc import Iterator

# Alternatives are separated by "|", and a word in capitals is a rule.
RULES = {
    "SENTENCE": (
        "PERSON VERB the THING PLACE | PERSON VERB NUMBER COLOUR THINGS | COMMAND the QUALITY THING PLACE"
        " | please COMMAND the COLOUR THING TIME | call PERSON at DIGIT DIGIT DIGIT | the QUALITY ANIMAL MOVED PLACE"
        " | did PERSON COMMAND my QUALITY THING | we need NUMBER QUALITY THINGS TIME"
        " | where is the COLOUR THING PERSON VERB"
        " | meet PERSON PLACE TIME | a COLOUR ANIMAL MOVED PLACE | PERSON and PERSON MOVED PLACE"
        " | room DIGIT DIGIT is STATE TIME | your QUALITY ANIMAL was STATE TIME"
    ),
    "PERSON": "alice | david | emma | frank | george | helen | jack | lucy | martin | olivia | peter | susan",
    "VERB": "found | bought | painted | dropped | wanted | carried | sold | cleaned",
    "COMMAND": "bring | take | open | check | move | fix | wash | hide",
    "MOVED": "walked | jumped | waited | slept | played | stayed",
    "THING": "box | window | table | letter | basket | camera | jacket | bottle | piano | clock",
    "THINGS": "apples | chairs | books | tickets | pencils | flowers | shoes | plates",
    "ANIMAL": "dog | cat | horse | rabbit | monkey | tiger | zebra | mouse",
    "COLOUR": "red | green | blue | yellow | black | white | purple | brown",
    "QUALITY": "small | large | heavy | little | new | strange | pretty | cheap",
    "STATE": "quiet | busy | cold | ready | dirty | warm",
    "PLACE": "POSITION the LOCATION",
    "POSITION": "in | near | behind | outside",
    "LOCATION": "kitchen | garden | station | market | school | house | village | park",
    "TIME": "today | tomorrow | again | this morning | on DAY | on DAY",
    "DAY": "monday | tuesday | wednesday | thursday | friday | saturday | sunday",
    "DIGIT": "zero | one | two | three | four | five | six | seven | eight | nine",
    "NUMBER": "two | three | four | five | six | seven | eight | nine | ten | twelve | twenty | many",
}
_ALTERNATIVES = {name: [option.split() for option in rule.split("|")] for name, rule in RULES.items()}


def sentences(split: str, generator: random.Random) -> Iterator[str]:
    """Endless sentences. A sentence's checksum gives it to one split, so no two splits share any."""
    while True:
        sentence = _expand("SENTENCE", generator)
        if {0: "dev", 1: "test"}.get(zlib.crc32(sentence.encode()) % 10, "train") == split:
            yield sentence


def _expand(word: str, generator: random.Random) -> str:
    if word not in _ALTERNATIVES:
        return word
    # Of this generator's methods, only random() is promised to stay the same between Python versions.
    options = _ALTERNATIVES[word]
    return " ".join(_expand(part, generator) for part in options[int(generator.random() * len(options))])
