"""Text as data: tokenizers, readers of documents, chats and labelled texts, and the token store."""

from distnet.data.text.description import describe, tokenizer_of
from distnet.data.text.tokenizer import TOKENIZER_FILES, Tokenizer

__all__ = ["TOKENIZER_FILES", "Tokenizer", "describe", "tokenizer_of"]
