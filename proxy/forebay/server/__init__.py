"""The client side: sessions, reply order, and the commands answered here."""
