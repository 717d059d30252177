"""What every floor shares: errors, checks on plain values, notices, and the ranks of a launcher."""
