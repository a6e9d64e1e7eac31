"""Video language models, and how they are asked multiple-choice questions."""
