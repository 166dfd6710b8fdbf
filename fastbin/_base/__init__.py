"""What every part uses: errors, limits, checks, and users' text and code."""
