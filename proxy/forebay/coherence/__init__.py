"""What keeps local answers true: tracking, fences and the keyspace filter."""
