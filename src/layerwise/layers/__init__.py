"""One layer a file: its settings, its torch module and, if it has one, its learning rule."""

from layerwise.layers.autoencoder import Autoencoder as Autoencoder
from layerwise.layers.competitive import Competitive as Competitive
from layerwise.layers.conv import Conv as Conv
from layerwise.layers.conv_autoencoder import ConvAutoencoder as ConvAutoencoder
from layerwise.layers.conv_rbm import ConvRBM as ConvRBM
from layerwise.layers.dense import Dense as Dense
from layerwise.layers.pool import Pool as Pool
from layerwise.layers.pretrained import Pretrained as Pretrained
from layerwise.layers.rbm import RBM as RBM
from layerwise.layers.recurrent import GRU as GRU
from layerwise.layers.recurrent import LSTM as LSTM
from layerwise.layers.recurrent import RNN as RNN
from layerwise.layers.sparse_coding import SparseCoding as SparseCoding
from layerwise.layers.word2vec import Word2Vec as Word2Vec

__all__ = [name for name in dir() if name[0].isupper()]
