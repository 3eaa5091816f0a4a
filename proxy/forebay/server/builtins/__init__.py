"""Commands that Forebay answers itself, or that take more than forwarding."""
