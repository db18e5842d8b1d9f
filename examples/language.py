"""Word vectors from plain text, and search by meaning.

python examples/language.py CORPUS.txt WORD
"""

import sys
from pathlib import Path

import layerwise as lw

corpus, word = Path(sys.argv[1]), sys.argv[2]
vectors = lw.Word2Vec(100).fit(corpus)
print(f"Like {word!r}:", *(other for other, _ in vectors.most_similar(word)))

lines = corpus.read_text("utf-8").splitlines()
for row in vectors.similar(word, lines, n=3).row:
    print(lines[row])
