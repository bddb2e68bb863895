"""The `fast` preset's map of a whole scan.

A scan is cut into *cells* of 4×4 pixels. Cells that reflect alike are merged into *segments*, and evidence is pooled
within them, so that a small island is judged by its own cells and not by its surroundings. The evidence comes from a
small network that reads texture, and from a linear discriminant that reads the spectrum. Three *members*, each with
its own network and discriminant, learn from two thirds of the patients each. So every patient can be mapped by a
member that never saw it, and those maps decide how far texture and spectrum are trusted.

Likeness is judged by the *guide*: a few weighted sums of the channels that change between tissues, and little within
one. See `Projections`.
"""
