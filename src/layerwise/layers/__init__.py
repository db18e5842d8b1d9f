"""One layer a file: its settings, its torch module and, if it has one, its learning rule."""

from layerwise.layers.autoencoder import Autoencoder
from layerwise.layers.competitive import Competitive
from layerwise.layers.conv import Conv
from layerwise.layers.conv_autoencoder import ConvAutoencoder
from layerwise.layers.conv_rbm import ConvRBM
from layerwise.layers.dense import Dense
from layerwise.layers.pool import Pool
from layerwise.layers.pretrained import Pretrained
from layerwise.layers.rbm import RBM
from layerwise.layers.recurrent import GRU, LSTM, RNN
from layerwise.layers.sparse_coding import SparseCoding
from layerwise.layers.word2vec import Word2Vec

__all__ = [
    "GRU",
    "LSTM",
    "RBM",
    "RNN",
    "Autoencoder",
    "Competitive",
    "Conv",
    "ConvAutoencoder",
    "ConvRBM",
    "Dense",
    "Pool",
    "Pretrained",
    "SparseCoding",
    "Word2Vec",
]
