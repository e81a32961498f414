"""Linear methods on frozen features: PCA, whitening, LDA and logistic regression."""
