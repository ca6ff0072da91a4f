"""The content words of an English sentence, by word lists: NLTK's tagger and stop words need downloads."""

import re

_FUNCTION_WORDS = frozenset(
    """a about above after again against all almost already also always am an and another any anymore are around as
    at away back be because been before being below between both but by can could did do does doing down during each
    even ever few for from further had has have having he her here hers herself him himself his how however i if in
    instead into is it its itself just later me more most much my myself never no nor not now of off often on once
    only or other our ours ourselves out over own quite rather same she should so some sometimes soon still such
    than that the their theirs them themselves then there these they this those through to together too under until
    up very was we well were what when where which while who whom why will with yet you your yours yourself
    yourselves""".split()  # noqa: SIM905
)
_NOT_ADVERBS = frozenset(
    "ally apply belly bully family fly friendly jelly lonely lovely rally reply silly supply ugly".split()  # noqa: SIM905
)


def keywords(sentence: str) -> list[str]:
    """Capitalized words as they are, taken for names, and other words but function words and adverbs."""
    found = []
    for place, word in enumerate(re.findall(r"[^\W_]+", re.sub(r"(?i)n['’]t\b|['’]\w{1,2}\b", "", sentence))):
        lower, name = word.lower(), word[0].isupper()
        adverb = lower.endswith("ly") and lower not in _NOT_ADVERBS and not (name and (place or len(word) < 6))
        if lower not in _FUNCTION_WORDS and not adverb:
            found.append(word if name else lower)
    return list(dict.fromkeys(found))
