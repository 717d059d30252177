"""From logits to a distribution."""
