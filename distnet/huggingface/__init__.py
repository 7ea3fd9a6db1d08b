"""Models in the layout of Hugging Face transformers: reading them, and writing them."""
