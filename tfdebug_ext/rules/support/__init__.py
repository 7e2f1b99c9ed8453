"""What several rules share. The families of rules import this, and never each other."""
