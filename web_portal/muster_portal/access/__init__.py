"""Who may use the portal, and how each request is checked."""
