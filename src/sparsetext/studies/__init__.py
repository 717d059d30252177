"""Several systems to one comparison."""
