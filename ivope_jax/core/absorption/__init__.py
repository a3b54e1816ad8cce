"""Fixed effects that are projected out, so that no column is ever formed for them."""
