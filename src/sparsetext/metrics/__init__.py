"""From a distribution, or from generated text, to figures."""
