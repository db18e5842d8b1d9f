"""The mathematics behind word vectors, and behind decoding a sequence of words."""
