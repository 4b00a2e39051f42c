"""From what the user asks for to valid configs: one, a sweep's, or a search's ranges."""
