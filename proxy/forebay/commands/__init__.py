"""What Forebay knows about commands: their keys, slots and effects."""
