"""Wikipedia and monolingual text in, clean sentences out."""

from dstrain.corpus.mono.batches import ExtractionCounts
from dstrain.corpus.mono.extraction import extract_sentences
from dstrain.corpus.mono.files import input_files

__all__ = ["ExtractionCounts", "extract_sentences", "input_files"]
