"""What every layer shares: errors, checks on plain values, notices, and the ranks of a launcher."""
