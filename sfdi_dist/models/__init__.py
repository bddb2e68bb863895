"""The classifiers behind one interface, the GANs, and the model folder."""
