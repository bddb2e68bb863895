"""The networks, the steps that train them, and the model folder.

`classifier.py` says what a kind of classifier provides, and `kinds.py` lists the kinds. Nothing outside this package
asks which kind a model is.
"""
