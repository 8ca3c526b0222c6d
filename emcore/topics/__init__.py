"""Topic models: latent Dirichlet allocation (LDA) by variational EM on sparse counts."""
