"""Part-of-speech tagging from sparse indicators: suffixes let the model tag words it never saw.

    python examples/part_of_speech.py [FILE]

FILE has a word, a tab and a tag on each line, and a blank line between sentences. Without it, the
sentences come from the toy grammar below, whose words are model-labelled.
"""

import random
import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.feature_extraction import DictVectorizer

from gpulin import Trainer

WORDS = {
    "DET": "the a this every some",
    "ADP": "near with under behind",
    "NOUN": "dog child river station nation question motion payment garment monument comment "
    "teacher farmer painter driver kindness darkness illness family city activity friend bed",
    "VERB": "saw found took walked opened painted watched followed carried helped moved praised "
    "visited crossed noticed ignored greeted",
    "ADJ": "old red quiet famous curious nervous serious careful useful hopeful playful active "
    "massive creative restless endless friendly",
    "ADV": "often soon quickly slowly quietly gladly rarely boldly calmly warmly bravely",
}
PATTERNS = ["DET NOUN VERB DET ADJ NOUN", "DET ADJ NOUN ADV VERB", "DET NOUN VERB ADV ADP DET NOUN"]


def invented(count, share):
    """Sentences that draw on only this share of each tag's words."""
    vocabulary = {tag: words.split() for tag, words in WORDS.items()}
    known = {
        tag: random.sample(words, round(share * len(words))) for tag, words in vocabulary.items()
    }
    patterns = (random.choice(PATTERNS).split() for _ in range(count))
    return [[(random.choice(known[tag]), tag) for tag in pattern] for pattern in patterns]


def read(path):
    blocks = Path(path).read_text("utf-8-sig").strip("\n").split("\n\n")
    return [[tuple(line.split("\t")) for line in block.split("\n") if line] for block in blocks]


def word_alone(word):
    return {"word": word.lower()}


def with_suffixes(word):
    suffixes = {f"last {length}": word.lower()[-length:] for length in (1, 2, 3)}
    return word_alone(word) | suffixes | {"capital": word[:1].isupper()}


random.seed(0)
if len(sys.argv) > 1:
    sentences = read(sys.argv[1])
    train, test = sentences[: len(sentences) * 4 // 5], sentences[len(sentences) * 4 // 5 :]
else:
    train, test = invented(300, share=0.6), invented(100, share=1)
words, tags = zip(*(pair for sentence in train for pair in sentence), strict=True)
test_words, test_tags = zip(*(pair for sentence in test for pair in sentence), strict=True)
unseen = ~np.isin(test_words, words)

accuracy = {}
for features in (word_alone, with_suffixes):
    vectorizer = DictVectorizer()
    trainer = Trainer().fit(vectorizer.fit_transform(map(features, words)), tags)
    right = trainer.predict(vectorizer.transform(map(features, test_words))) == test_tags
    name = features.__name__.replace("_", " ")
    accuracy[name] = {"all words": right.mean(), "unseen words": right[unseen].mean()}
    print(f"{name}: {right.mean():.1%} of all words, {right[unseen].mean():.1%} of unseen words")

figure, ax = pyplot.subplots(figsize=(5, 3.2), layout="constrained")
for side, (name, scores) in zip((-0.4, 0.4), accuracy.items(), strict=True):
    bars = ax.bar(scores.keys(), scores.values(), side, align="edge", label=name)
    ax.bar_label(bars, fmt="{:.0%}")
ax.set(ylabel="test accuracy", ylim=(0, 1.2), yticks=[])
ax.legend(ncols=2)
figure.savefig("part_of_speech.png")
