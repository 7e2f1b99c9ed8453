"""Values that are silently wrong."""
