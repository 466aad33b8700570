"""A fleet on NATS JetStream: the broker, what travels through it, and the source that a worker reads."""
