"""The translation memory and its retrievers."""
