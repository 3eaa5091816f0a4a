"""What the traffic says: what a rule would save, where one is missing, and which keys are big."""
