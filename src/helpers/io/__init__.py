"""Bytes to pictures and tables, and back: images, archives, batches, spreadsheets, atomic files and the cache."""
